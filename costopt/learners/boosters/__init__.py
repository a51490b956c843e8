"""XGBoost as a learner: its parameters, their default ranges, and the matrices that it trains on."""
