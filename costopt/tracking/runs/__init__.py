"""A study and its trials as MLflow runs."""
