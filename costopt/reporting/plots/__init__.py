"""The figures, and the numbers behind them."""
