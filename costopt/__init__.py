"""Tune XGBoost and its decision thresholds for the lowest cost of mistakes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from costopt._version import __version__

if TYPE_CHECKING:
    from costopt import plots
    from costopt.decisions.constraints import MaxRate, MinPrecision, MinRecall
    from costopt.decisions.costs import Column, CostMatrix
    from costopt.decisions.tuning import mean_cost, tune_thresholds
    from costopt.estimators.metacost_classifier import MetaCostClassifier
    from costopt.estimators.scorer import cost_scorer
    from costopt.estimators.search_cv import CostSearchCV
    from costopt.estimators.threshold_classifier import CostThresholdClassifier
    from costopt.reporting.evaluation import evaluate
    from costopt.search.objective import CostObjective
    from costopt.search.pruning import FoldPruner
    from costopt.tracking.tracker import MLflowTracker
    from costopt.training.model import CostModel, load

# Imported on first use, so that loading a model and predicting needs neither Optuna nor MLflow.
_HOMES = {
    "Column": "decisions.costs",
    "CostMatrix": "decisions.costs",
    "CostModel": "training.model",
    "CostObjective": "search.objective",
    "CostSearchCV": "estimators.search_cv",
    "CostThresholdClassifier": "estimators.threshold_classifier",
    "FoldPruner": "search.pruning",
    "MLflowTracker": "tracking.tracker",
    "MaxRate": "decisions.constraints",
    "MetaCostClassifier": "estimators.metacost_classifier",
    "MinPrecision": "decisions.constraints",
    "MinRecall": "decisions.constraints",
    "cost_scorer": "estimators.scorer",
    "evaluate": "reporting.evaluation",
    "load": "training.model",
    "mean_cost": "decisions.tuning",
    "tune_thresholds": "decisions.tuning",
}

__all__ = [
    "Column",
    "CostMatrix",
    "CostModel",
    "CostObjective",
    "CostSearchCV",
    "CostThresholdClassifier",
    "FoldPruner",
    "MLflowTracker",
    "MaxRate",
    "MetaCostClassifier",
    "MinPrecision",
    "MinRecall",
    "__version__",
    "cost_scorer",
    "evaluate",
    "load",
    "mean_cost",
    "plots",
    "tune_thresholds",
]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("costopt.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'costopt' has no attribute {name!r}")
    return getattr(import_module(f"costopt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
