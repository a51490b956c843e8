"""MLflow's UI, opened on a study."""
