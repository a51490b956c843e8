"""XGBoost as a learner: its training, parameters and search space."""
