"""Tune XGBoost and its decision thresholds for the lowest cost of mistakes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from costopt._version import __version__ as __version__

if TYPE_CHECKING:
    from costopt import plots
    from costopt.api.cost_model import CostModel, evaluate
    from costopt.api.cost_objective import CostObjective
    from costopt.decisions.any_classifier import mean_cost, tune_thresholds
    from costopt.decisions.constraints.kinds import MaxRate, MinPrecision, MinRatio, MinRecall
    from costopt.decisions.costs.cells import Column, Formula
    from costopt.decisions.costs.matrix import CostMatrix
    from costopt.estimators.backtest import backtest
    from costopt.estimators.comparison import compare
    from costopt.estimators.monitor import monitor
    from costopt.estimators.scorer import cost_scorer
    from costopt.estimators.search_cv import CostSearchCV
    from costopt.estimators.wrappers import CostThresholdClassifier, MetaCostClassifier
    from costopt.reporting.sensitivity import sensitivity
    from costopt.reporting.trade_off import trade_off
    from costopt.search.trials.pruner import FoldPruner
    from costopt.tracking.callback import MLflowTracker
    from costopt.tracking.registry import load
    from costopt.tracking.single_runs import register

# The public names, by their module.
# Each is imported on first use, so that loading a model and predicting needs neither Optuna nor MLflow.
_EXPORTS = {
    "api.cost_model": ["CostModel", "evaluate"],
    "api.cost_objective": ["CostObjective"],
    "decisions.any_classifier": ["mean_cost", "tune_thresholds"],
    "decisions.constraints.kinds": ["MaxRate", "MinPrecision", "MinRatio", "MinRecall"],
    "decisions.costs.cells": ["Column", "Formula"],
    "decisions.costs.matrix": ["CostMatrix"],
    "estimators.backtest": ["backtest"],
    "estimators.scorer": ["cost_scorer"],
    "estimators.search_cv": ["CostSearchCV"],
    "estimators.wrappers": ["CostThresholdClassifier", "MetaCostClassifier"],
    "estimators.comparison": ["compare"],
    "estimators.monitor": ["monitor"],
    "tracking.single_runs": ["register"],
    "reporting.sensitivity": ["sensitivity"],
    "reporting.trade_off": ["trade_off"],
    "search.trials.pruner": ["FoldPruner"],
    "tracking.callback": ["MLflowTracker"],
    "tracking.registry": ["load"],
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(["__version__", "plots", *_MODULE_BY_NAME])


def __getattr__(name: str) -> Any:
    """Import a public name when it is asked for."""
    if name == "plots":
        return import_module("costopt.plots")
    if name in _MODULE_BY_NAME:
        module = import_module(f"costopt.{_MODULE_BY_NAME[name]}")
        return getattr(module, name)
    raise AttributeError(f"module 'costopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
