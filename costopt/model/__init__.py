"""The fitted model and its file. It needs neither Optuna nor MLflow."""
