"""Plots, each a function that returns a Matplotlib figure."""

from costopt.reporting.plots.cost_plots import cost_sensitivity, net_benefit, trade_off
from costopt.reporting.plots.curves import threshold_table
from costopt.reporting.plots.decision_plots import (
    calibration,
    confusion,
    cost_curve,
    feature_importance,
    recall_precision,
)
from costopt.reporting.plots.search_plots import backtest, history, parameter_importance, relabelling

__all__ = [
    "backtest",
    "calibration",
    "confusion",
    "cost_curve",
    "cost_sensitivity",
    "feature_importance",
    "history",
    "net_benefit",
    "parameter_importance",
    "recall_precision",
    "relabelling",
    "threshold_table",
    "trade_off",
]
