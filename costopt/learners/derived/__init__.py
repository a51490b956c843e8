"""Fit derived columns on the training rows of a fold. `data/features/derived.py` has their arithmetic."""
