"""Feature encoding, folds, boosting, MetaCost and the fitted model."""
