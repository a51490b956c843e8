"""A model for other programs: as one XGBoost booster, or as the whole decision in ONNX."""
