"""Costs, the decision rule, thresholds, calibration and constraints."""
