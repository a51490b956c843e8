"""MLflow runs, the logged model and the UI."""
