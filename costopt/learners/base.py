"""The interface between the search and whatever it trains. docs/architecture.md shows how to add a learner."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import ClassVar, Literal

import numpy as np

from costopt import learners
from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt.data.dataset import Dataset
from costopt.decisions.constraints.kinds import Bound
from costopt.learners.fold import Fold
from costopt.learners.xgboost.parameters import Settings
from costopt.model.members.ensemble import Predictor


class Cancelled(Exception):
    """The study ended while this fold was training."""


@dataclass(frozen=True, eq=False)
class EvalSet:
    """The labels for early stopping: those of the held-out rows, or else of the training rows in `train_rows`."""

    y: Ints
    weights: Floats | None
    train_rows: Ints | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """One fit. `y` and `weights` are the training rows'. `rounds`, if given, replaces early stopping.

    `effort` is "quick" for a model that only relabels rows, and "look" for one that only ranks a trial.
    """

    settings: Settings
    fold: Fold
    y: Ints
    weights: Floats
    class_weights: Floats
    eval_set: EvalSet
    rounds: int | None
    seed: int
    data: Dataset
    bounds: Sequence[Bound]
    positive_class: int
    device: str
    threads: int
    cancelled: Callable[[], bool]
    effort: Literal["whole", "quick", "look"] = "whole"
    format_version: int = 2


@dataclass(frozen=True, eq=False)
class FoldFit:
    """`raw_margins` are the held-out rows', by class, and adding `offset` divides the class weights out.

    `losses` is by number of rounds. `train_margins` are given if early stopping used training rows. `relabelled` is the
    weight of the training rows by true class and by the class that they were learnt as.
    """

    predictor: Predictor
    raw_margins: Floats
    offset: Floats
    rounds: int = 1
    losses: dict[int, float] = field(default_factory=dict)
    train_margins: Floats | None = None
    relabelled: Floats | None = None

    @property
    def margins(self) -> Floats:
        return self.raw_margins + self.offset.astype(np.float32)


class Learner:
    """A module of this package that sets `LEARNER` to one of these offers it as `strategy=name`."""

    name: ClassVar[str]
    # Whether its highest margin is already the cheapest class. It can then decide nothing but classes.
    learns_costs: ClassVar[bool] = False
    uses_bags: ClassVar[bool] = False

    def fit(self, task: Task) -> FoldFit:
        raise NotImplementedError


@cache
def _learners(*folders: str) -> dict[str, Learner]:
    modules = [import_module(one.name) for one in pkgutil.walk_packages(folders, f"{learners.__name__}.")]
    return {module.LEARNER.name: module.LEARNER for module in modules if hasattr(module, "LEARNER")}


def learner_named(strategy: object) -> Learner:
    known = _learners(*learners.__path__)
    if not isinstance(strategy, str) or strategy not in known:
        raise ValueError(f"strategy must be one of {listed(known)}, or a list of them, not {strategy!r}.")
    return known[strategy]
