"""The interface between the search and whatever it trains. docs/architecture.md shows how to add a learner."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import listed
from costopt.data.dataset import Dataset
from costopt.decisions.constraints.bounds import Bound
from costopt.learners.fold import Fold
from costopt.model.members.ensemble import BOOSTERS, Predictor

if TYPE_CHECKING:
    from costopt.learners.trainer import Trainer

Settings: TypeAlias = Mapping[str, Any]


class Cancelled(Exception):
    """The study ended while this fold was training."""


class Inapplicable(ValueError):
    """A setting that is sound in itself, but has no meaning in this study."""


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
    threads: int  # 0 leaves that to the learner.
    cancelled: Callable[[], bool]
    hidden: tuple[int, ...] = ()  # Columns of the fold's matrix that the trial must not use.
    counts: Ints | None = None  # In a bag, how often each row was drawn. `weights` already include this.
    effort: Literal["whole", "quick", "look"] = "whole"


@dataclass(frozen=True, eq=False)
class FoldFit:
    """`raw_margins` are the held-out rows', by class, and adding `offset` divides the class weights out.

    `losses` is by number of rounds. `train_margins` are given if early stopping used training rows. `relabelled` is the
    weight of the training rows by true class and by the class that they were learnt as, which `learnt_y` has for each.
    """

    predictor: Predictor
    raw_margins: Floats
    offset: Floats
    rounds: int = 1
    losses: dict[int, float] = field(default_factory=dict)
    train_margins: Floats | None = None
    learnt_y: Ints | None = None
    relabelled: Floats | None = None

    @property
    def margins(self) -> Floats:
        return self.raw_margins + self.offset.astype(np.float32)


class Learner:
    """A way to train. It owns its parameters, and its predictor knows how it is saved."""

    name = BOOSTERS  # Its key in `blend_`.
    title = "XGBoost"
    # Whether the search's short cuts and its own parameters suit it: first looks, sampled folds and half-lives.
    is_tuned = True
    # Every name that `search_space` may use for one of its parameters, and that parameter's standard name.
    names: Mapping[str, str] = {}

    def fit(self, task: Task) -> FoldFit:
        raise NotImplementedError

    def space(self, trainer: "Trainer", chosen: Collection[str]) -> dict[str, Any]:
        """The default Optuna distribution, or fixed value, by parameter. The user sets those in `chosen`."""
        return {}

    def first_trials(self, trainer: "Trainer") -> list[dict[str, Any]]:
        """Settings that are known to be good, which a study tries first."""
        return [{}]

    def check(self, name: str, value: Any, trainer: "Trainer") -> None:
        """Raise now for a value or a distribution that every trial would fail on."""

    def try_out(self, trainer: "Trainer", candidates: Sequence[Settings]) -> None:
        """Raise now if it cannot be trained on these rows with any of these settings."""


def possible_values(value: Any) -> Sequence[Any]:
    """The values, or the extremes, that a setting can take."""
    if isinstance(value, FloatDistribution | IntDistribution):
        return value.low, value.high
    return value.choices if isinstance(value, CategoricalDistribution) else [value]


def storable(value: Any) -> Any:
    """As it will come back from the study's storage."""
    return json.loads(json.dumps(value, default=lambda one: one.tolist() if hasattr(one, "tolist") else repr(one)))


def check_use_time(values: Sequence[Any], trainer: "Trainer") -> None:
    if not all(isinstance(one, bool) for one in values):
        raise ValueError(f"use_time must be True or False, not {listed(values)}.")
    if (timeline := trainer.data.timeline) is None:
        raise Inapplicable("use_time needs time, the column that says when each row happened.")
    if not trainer.time_columns and not all(values) and timeline.column.name in trainer.schema.by_name:
        raise Inapplicable(
            "use_time cannot hide the time from a preprocessor, or in a sparse matrix. List it in ignore."
        )
