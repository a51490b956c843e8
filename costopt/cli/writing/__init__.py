"""Results on their way out: as words, as JSON, or as a table in a file."""
