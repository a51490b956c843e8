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
    from costopt.estimators.base import cost_scorer
    from costopt.estimators.comparison import compare
    from costopt.estimators.monitor import monitor
    from costopt.estimators.search_cv import CostSearchCV
    from costopt.estimators.wrappers import CostThresholdClassifier, MetaCostClassifier
    from costopt.reporting.sensitivity import sensitivity
    from costopt.reporting.trade_off import trade_off
    from costopt.search.trials.pruner import FoldPruner
    from costopt.tracking.callback import MLflowTracker
    from costopt.tracking.registry import load
    from costopt.tracking.single_runs import register

# Imported on first use, so that loading a model and predicting needs neither Optuna nor MLflow.
_EXPORTS = {
    "api.cost_model": ["CostModel", "evaluate"],
    "api.cost_objective": ["CostObjective"],
    "decisions.any_classifier": ["mean_cost", "tune_thresholds"],
    "decisions.constraints.kinds": ["MaxRate", "MinPrecision", "MinRatio", "MinRecall"],
    "decisions.costs.cells": ["Column", "Formula"],
    "decisions.costs.matrix": ["CostMatrix"],
    "estimators.backtest": ["backtest"],
    "estimators.base": ["cost_scorer"],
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
__all__ = sorted(["__version__", "plots", *(name for names in _EXPORTS.values() for name in names)])


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("costopt.plots")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"costopt.{module}"), name)
    raise AttributeError(f"module 'costopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
