"""From the flags of `costopt tune` and `costopt backtest` to a search and its training data."""
