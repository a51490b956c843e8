"""Evaluation, plots and the report."""
