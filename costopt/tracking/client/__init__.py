"""Reaching MLflow's store or server."""
