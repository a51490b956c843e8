"""What the search asks of whatever it trains, and the fold that it hands over."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from costopt._base.arrays import Floats, Ints, take
from costopt._base.tables import take_rows
from costopt.data.dataset import Dataset
from costopt.data.features.encoding import Encoder, Values
from costopt.data.features.preprocessing import Features
from costopt.decisions.constraints.bounds import Bound
from costopt.model.members.base import Predictor
from costopt.validation.sampling import sample_by_class
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings
from costopt.validation.splits import Split

PLAIN, DERIVED = "plain", "derived"  # The values of the parameter `features`.


class Cancelled(Exception):
    """The study ended while this fold was training."""


class Inapplicable(ValueError):
    """A setting that is sound in itself, but has no meaning in this study."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a matrix. Folds share one matrix and cut their rows from it only while they need them.

    `derived` has these rows' derived columns, which differ from fold to fold.
    """

    values: Values
    positions: Ints | None = None
    derived: Floats | None = None

    def cut(self) -> Values:
        own = self.values if self.positions is None else take_rows(self.values, self.positions)
        return own if self.derived is None else np.hstack([own, self.derived])

    def beside(self, columns: Floats) -> "Rows":
        earlier = [] if self.derived is None else [self.derived]
        return replace(self, derived=np.hstack([*earlier, columns]).astype(self.values.dtype))

    def rows(self, rows: Ints) -> "Rows":
        return Rows(self.values, rows if self.positions is None else self.positions[rows], take(self.derived, rows))


@dataclass(frozen=True, eq=False)
class Fold:
    """`multiples` says how many rows each training row stands for, if they are a sample.

    `replaced` are the columns that derived ones stand in for.

    A learner may keep in `cache` whatever it would otherwise build again for each trial. That never leaves the process.
    """

    split: Split
    features: Features
    train: Rows
    held: Rows
    multiples: Floats | None = None
    replaced: tuple[int, ...] = ()
    cache: dict[str, Any] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fold, (self.split, self.features, self.train, self.held, self.multiples, self.replaced)

    @property
    def size(self) -> int:
        """The number of training rows before any sampling."""
        return len(self.split.train) if self.multiples is None else round(float(self.multiples.sum()))

    def weights(self, given: Floats | None) -> Floats:
        """Those of the training rows, from those of all the rows."""
        own = np.ones(len(self.split.train)) if given is None else given[self.split.train]
        return own if self.multiples is None else own * self.multiples

    def sampled(self, n_rows: int, y: Ints, seed: int) -> "Fold":
        """This fold with about `n_rows` training rows."""
        if n_rows >= len(self.split.train):
            return self
        kept, multiples = sample_by_class(y[self.split.train], n_rows, seed)
        multiples = multiples if self.multiples is None else multiples * self.multiples[kept]
        rows = self.train.rows(kept)
        return replace(self, split=Split(self.split.train[kept], self.split.held), train=rows, multiples=multiples)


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
    validation: Validation
    bounds: Sequence[Bound]
    threads: int  # 0 leaves that to the learner.
    cancelled: Callable[[], bool]
    hidden: tuple[int, ...] = ()  # Columns of the fold's matrix that the trial must not use.
    counts: Ints | None = None  # In a bag, how often each row was drawn. `weights` already include this.
    effort: Literal["whole", "quick", "look"] = "whole"

    @property
    def data(self) -> Dataset:
        return self.validation.data


@dataclass(frozen=True, eq=False)
class FoldFit:
    """`raw_margins` are the held-out rows', by class, and adding `offset` divides the class weights out.

    `train_margins` are given if early stopping used training rows.
    Under MetaCost, `learnt_y` has each training row's new label, and `relabelled` their weight by old and new label.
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
    """A way to train. It owns its parameters, and its predictor knows how it is saved."""

    name: str  # Its key in `blend_`.
    title: str
    # Whether the search's short cuts and its own parameters suit it: first looks, sampled folds and half-lives.
    is_tuned = False
    is_averaged = False  # As a companion, whether its fold models are kept in place of one on all the rows.

    def fit(self, task: Task) -> FoldFit:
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
    return value.choices if isinstance(value, CategoricalDistribution) else [value]


def storable(value: Any) -> Any:
    """The value as it will come back from the study's storage. An object becomes text."""
    return json.loads(json.dumps(_plain(value)))


def _plain(value: Any) -> Any:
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
    """Its repr on one line, and without any address in memory, which would differ in the next process."""
    return " ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).split())
