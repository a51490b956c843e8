"""Arrays, labels, tables and files: what every layer needs, and what knows nothing of costs or models."""
