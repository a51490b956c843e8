"""One booster, grown a few rounds at a time until its watched rows stop improving."""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost as xgb

from costopt.decisions.arrays import Floats, Ints, log_softmax, mean

XGBOOST_VERSION = xgb.__version__
MOST_ROUNDS = 2_000
_CHECK_EVERY = 5
# A gain under this share of the first log loss is kept, but is no reason to go on. Separable rows gain so for ever.
_REAL_GAIN = 1e-3
# A flat loss may still fall. One that has risen twice running, and by this share, seldom does.
_REAL_RISE = 3e-3


class Cancelled(Exception):
    """The study ended while this booster was growing."""


class _Growing(xgb.Booster):
    """`update` would read and write these in native code every round, and each such call hands the GIL over."""

    feature_names = feature_types = None


def by_class(margins: Floats) -> Floats:
    """XGBoost gives two classes one margin, for the second."""
    return np.column_stack([np.zeros_like(margins), margins]) if margins.ndim == 1 else margins


@dataclass(frozen=True, eq=False)
class Watch:
    """Rows whose log loss picks the number of rounds. `offset` divides the class weights out."""

    matrix: xgb.DMatrix
    y: Ints
    weights: Floats | None
    offset: Floats
    rows: Ints | None = None

    def margins(self, booster: xgb.Booster) -> Floats:
        # XGBoost remembers its predictions for this matrix, and adds only the new trees.
        return booster.predict(self.matrix, output_margin=True, validate_features=False)

    def loss(self, margins: Floats) -> float:
        watched = margins if self.rows is None else margins[self.rows]
        if watched.ndim == 1:
            against = (watched + np.float32(self.offset[1] - self.offset[0])) * (1 - 2 * self.y).astype(np.float32)
            return mean(np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))), self.weights)
        return -mean(log_softmax(watched + self.offset)[np.arange(len(self.y)), self.y], self.weights)


@dataclass(frozen=True, eq=False)
class Grown:
    """`margins` are for the watched matrix, with class weights divided out. `losses` is by number of rounds."""

    booster: xgb.Booster
    rounds: int
    margins: Floats
    losses: dict[int, float]


def objective_parameters(y: Ints, weights: Floats, n_classes: int) -> dict[str, Any]:
    """The starting score is set here, smoothed, because XGBoost's own is infinite for a class with no rows."""
    shares = np.bincount(y, weights, n_classes) + 0.5
    shares /= shares.sum()
    if n_classes == 2:
        return {"objective": "binary:logistic", "base_score": float(np.clip(shares[1], 1e-6, 1 - 1e-6))}
    centred = np.log(shares) - np.log(shares).mean()
    return {"objective": "multi:softprob", "num_class": n_classes, "base_score": json.dumps(centred.tolist())}


def grow(
    parameters: Mapping[str, Any], train: xgb.DMatrix, watch: Watch, rounds: int | None, cancelled: Callable[[], bool]
) -> Grown:
    """Train for `rounds`, or if that is None for as many as suit the watched rows.

    `Booster.update` is used throughout: MLflow's autologging patches `xgboost.train`, and would add a run per call.
    """
    booster = _Growing(dict(parameters), [train])
    patience = float(np.clip(2 / max(parameters.get("eta", 0.3), 1e-9), 10, 50))
    losses: dict[int, float] = {}
    best_rounds, best_margins, last_gain, to_beat = 0, None, 0, np.inf
    for done in range(1, (rounds or MOST_ROUNDS) + 1):
        if cancelled():
            raise Cancelled
        booster.update(train, done - 1)
        if rounds or done % _CHECK_EVERY:
            continue
        margins = watch.margins(booster)
        losses[done] = watch.loss(margins)
        if not best_rounds or losses[done] < losses[best_rounds]:
            best_rounds, best_margins = done, margins
        if losses[done] < to_beat:
            last_gain, to_beat = done, losses[done] - _REAL_GAIN * losses[_CHECK_EVERY] - 1e-6
        if done - last_gain >= patience or _is_overfitting(list(losses.values())):
            break
    if best_margins is None:
        best_rounds, best_margins = done, watch.margins(booster)
    if not np.isfinite(best_margins).all():
        raise ValueError(f"Boosting diverged: its scores are not finite, with {dict(parameters)}.")
    # Slicing also frees the gradients and cached predictions, which are as long as the data.
    kept = booster[:best_rounds]
    kept.feature_types = train.feature_types
    return Grown(kept, best_rounds, by_class(best_margins) + watch.offset.astype(np.float32), losses)


def _is_overfitting(losses: list[float]) -> bool:
    return len(losses) > 2 and losses[-3] < losses[-2] < losses[-1] > min(losses) * (1 + _REAL_RISE)


def _one_round(parameters: Mapping[str, Any]) -> xgb.Booster:
    matrix = xgb.DMatrix(np.eye(2), [0, 1], nthread=1)
    booster = xgb.Booster({**parameters, "nthread": 1}, [matrix])
    booster.update(matrix, 0)
    return booster


def check_tree_parameter(name: str, value: Any, device: str) -> None:
    try:
        _one_round({name: value, "device": device})
    except xgb.core.XGBoostError as error:
        raise ValueError(f"XGBoost refuses {name}={value!r} in search_space: {str(error).splitlines()[0]}") from None


def check_device(device: Any) -> None:
    """XGBoost falls back to the CPU with a mere warning, so ask it where it really ran."""
    if device == "cpu":
        return
    if not isinstance(device, str) or device.partition(":")[0] != "cuda":
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            used = json.loads(_one_round({"device": device}).save_config())["learner"]["generic_param"]["device"]
    except xgb.core.XGBoostError as error:
        used = str(error).splitlines()[0]
    if not used.startswith("cuda"):
        raise ValueError(
            f"device={device!r} needs a GPU and a CUDA build of XGBoost, but XGBoost found no usable GPU ({used}). "
            "Use device='cpu'."
        )
