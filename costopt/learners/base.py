"""What the search asks of whatever it trains."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from costopt._base.arrays import Floats, Ints
from costopt.data.dataset import Dataset
from costopt.data.features.encoding import Encoder
from costopt.decisions.constraints.bounds import Bound
from costopt.learners.folds import Fold
from costopt.model.members.base import Predictor
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings

# These are the values of the parameter `features`, which says whether a trial gets the searched derived columns.
PLAIN = "plain"
DERIVED = "derived"

Effort = Literal["whole", "quick", "look"]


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
    """All that a learner needs for one fit.

    `y` and `weights` are the training rows'. `rounds`, if given, replaces early stopping. `effort` is "quick" for a
    model that only relabels rows, and "look" for one that only ranks a trial.
    """

    settings: Settings
    fold: Fold
    y: Ints
    weights: Floats
    class_weights: Floats
    eval_set: EvalSet
    rounds: int | None
    seed: int
    validation: Validation
    bounds: Sequence[Bound]
    threads: int  # 0 leaves that to the learner.
    cancelled: Callable[[], bool]
    hidden: tuple[int, ...] = ()  # Columns of the fold's matrix that the trial must not use.
    counts: Ints | None = None  # In a bag, how often each row was drawn. `weights` already include this.
    effort: Effort = "whole"

    @property
    def data(self) -> Dataset:
        return self.validation.data


@dataclass(frozen=True, eq=False)
class FoldFit:
    """A model of one fold, with its scores.

    `raw_margins` are the held-out rows', by row and class. Adding `offset` divides the class weights out.

    `train_margins` are the training rows', with `offset` already added. They are given if early stopping used training
    rows. Under MetaCost, `learnt_y` has each training row's new label, and `relabelled` their weight by old and new
    label.
    """

    predictor: Predictor
    raw_margins: Floats
    offset: Floats
    rounds: int = 1
    train_margins: Floats | None = None
    learnt_y: Ints | None = None
    relabelled: Floats | None = None

    @property
    def margins(self) -> Floats:
        return self.raw_margins + self.offset.astype(np.float32)


class Learner:
    """A way to train, such as XGBoost. It says which parameters it has, and fits one model at a time."""

    name: str  # Its key in `blend_`.
    title: str  # Its name in messages and reports.
    # Whether the search's short cuts suit it: first looks, sampled folds and half-lives.
    is_tuned = False
    is_averaged = False  # As a companion, whether its fold models are kept in place of one on all the rows.

    def fit(self, task: Task) -> FoldFit:
        """Train one model on the task's training rows, and score its held-out rows."""
        raise NotImplementedError

    def names(self, given: Collection[str]) -> dict[str, str]:
        """Every name that `search_space` may use for one of its parameters, with that parameter's standard name.

        `given` are the names that the user has written.
        """
        return {}

    def space(self, validation: Validation, encoders: Sequence[Encoder], chosen: Collection[str]) -> dict[str, Any]:
        """The default Optuna distribution, or fixed value, by parameter. The user sets those in `chosen`."""
        return {}

    def first_trials(self, validation: Validation) -> list[dict[str, Any]]:
        """Settings that are known to be good, which a study tries first."""
        return [{}]

    def check(self, name: str, value: Any, validation: Validation, encoders: Sequence[Encoder]) -> None:
        """Raise now for a value or a distribution that every trial would fail on."""


def possible_values(value: Any) -> Sequence[Any]:
    """The values, or the extremes, that a setting can take."""
    if isinstance(value, FloatDistribution | IntDistribution):
        return value.low, value.high
    if isinstance(value, CategoricalDistribution):
        return value.choices
    return [value]


def storable(value: Any) -> Any:
    """The value as it will come back from the study's storage. An object becomes text."""
    return json.loads(json.dumps(_plain(value)))


def _plain(value: Any) -> Any:
    """The value as JSON's own types."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, bool | int | str | None) or (isinstance(value, float) and np.isfinite(value)):
        return value
    return text_of(value)


def text_of(value: Any) -> str:
    """Give the value's repr on one line, without any address in memory, which would differ in the next process."""
    return " ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).split())
