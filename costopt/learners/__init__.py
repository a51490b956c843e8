"""Settings and a fold in; a fitted predictor and its held-out scores out."""
