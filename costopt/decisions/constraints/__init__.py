"""Limits on recall, precision and rates, and the prices that meet them."""
