"""MLflow's UI: its server, and views that open on a study. Left alone, it opens on an empty page about traces."""
