"""A study's requests to MLflow, made in this process or in a second one."""
