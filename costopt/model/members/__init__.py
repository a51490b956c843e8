"""The predictors whose margins a model sums."""
