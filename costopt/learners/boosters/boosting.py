"""Gradient boosting with XGBoost, stopped early on the log loss."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats, by_class, log_softmax, mean, normalised
from costopt.data.features.encoding import Encoder
from costopt.learners.base import Cancelled, EvalSet, FoldFit, Learner, Task
from costopt.learners.boosters.matrices import matrices
from costopt.learners.boosters.parameters import (
    ALIASES,
    COSTOPT_PARAMETERS,
    TREE_PARAMETERS,
    check_setting,
    tree_parameters,
)
from costopt.learners.boosters.ranges import default_space, first_trials
from costopt.model.members.ensemble import BOOSTERS, BoosterPredictor
from costopt.validation.scheme import Validation
from costopt.validation.settings import Settings

MOST_ROUNDS = 2_000  # Only a backstop: early stopping ends the default learning rates long before.
_CHECK_EVERY = 5  # A check costs about as much as a round, and the loss is flat near its minimum.
# When the classes can be separated perfectly, the loss never stops falling. So a gain under this share of the first
# log loss does not count as progress.
_LEAST_GAIN = 1e-3
# A flat loss may still fall. One that has risen twice running, and by this share, seldom does.
_LEAST_RISE = 3e-3
# Keeping every node's histogram doubles the memory of a deep trial, for the same trees in about the same time.
_ON_CPU = {"max_cached_hist_node": 256}
# A look or a bag may run this number over its learning rate in rounds: at a rate of 0.28, that is 20 or 45. Rounds are
# limited since, on small tables, a round's time hardly depends on the rows.
_MOST_LEARNING = {"look": 5.5, "quick": 12.0}
# For a look or a bag: enough rounds to show a trial's worth, and coarse bins, which are faster.
_FEWEST_ROUNDS = 20
_MOST_BINS = 32


@dataclass(frozen=True)
class Boosting(Learner):
    """The default learner: one XGBoost booster for each fit."""

    device: str = "cpu"

    name = BOOSTERS
    title = "XGBoost"
    is_tuned = True
    space = staticmethod(default_space)
    first_trials = staticmethod(first_trials)

    def names(self, given: Collection[str]) -> dict[str, str]:
        """Each accepted spelling of a setting, with its standard name. They do not depend on the `given` names."""
        return {name: name for name in (*TREE_PARAMETERS, *COSTOPT_PARAMETERS)} | ALIASES

    def check(self, name: str, value: Any, validation: Validation, encoders: Sequence[Encoder]) -> None:
        check_setting(name, value, validation, encoders, self.device)

    def fit(self, task: Task) -> FoldFit:
        """Train one booster on the task's training rows, and score its held-out rows.

        It usually stops early on the held-out rows. A MetaCost bag, or a period in time, stops on other rows instead.
        Those are in the training matrix, but at a weight of 0, so the trees learn nothing from them. The result then
        has the training rows' margins too.

        `task.y` has the labels to train on, and `task.data.y` the true labels of the whole table.
        """
        most_rounds = MOST_ROUNDS
        if task.effort != "whole":
            task, most_rounds = _hastened(task)
        weights = task.class_weights[task.y] * task.weights
        offset = -np.log(task.class_weights)  # Added to the margins, it undoes the class weights.
        # With a mean weight of 1, lambda and min_child_weight mean the same whatever the weights' unit.
        weights = weights / weights.mean()
        mix = np.bincount(task.y, weights, len(offset)).astype(float)
        encoder = task.fold.features.encoder
        parameters = booster_parameters(task.settings, encoder, task.data.rising, mix, self.device, task.seed)
        parameters["nthread"] = task.threads
        with matrices(task.fold, task.data.y, parameters["max_bin"], task.threads, task.hidden) as (train, held):
            train.set_label(task.y.astype(np.float32))
            train.set_weight(weights.astype(np.float32))
            stops_on_held_rows = task.eval_set.train_rows is None
            if stops_on_held_rows:
                booster, raw_on_held = train_booster(parameters, train, held, task, offset, most_rounds)
                on_train = None
            else:
                booster, raw_on_train = train_booster(parameters, train, train, task, offset, most_rounds)
                raw_on_held = by_class(booster.predict(held, output_margin=True))
                # A `FoldFit` adds the offset itself to the held-out margins, but not to these.
                on_train = raw_on_train + offset.astype(np.float32)
        rounds = booster.num_boosted_rounds()
        return FoldFit(
            BoosterPredictor(booster), raw_margins=raw_on_held, offset=offset, rounds=rounds, train_margins=on_train
        )


def booster_parameters(
    settings: Settings, encoder: Encoder, rising: int, mix: Floats, device: str, seed: int
) -> dict[str, Any]:
    """Gather all the parameters that XGBoost is given for a fit.

    `rising` is the class whose probability a monotone constraint of 1 raises. `mix` is the total weight of each class's
    training rows.
    """
    parameters: dict[str, Any] = {}
    if device == "cpu":
        parameters |= _ON_CPU
    parameters |= tree_parameters(settings, encoder, rising)
    parameters |= _objective_parameters(mix)
    parameters |= {"device": device, "seed": seed}
    # Without this, XGBoost 3.2's row sampling depends on what its thread trained before.
    parameters["seed_per_iteration"] = True
    return parameters


def _hastened(task: Task) -> tuple[Task, int]:
    """Make a look's or a bag's task quicker, by fewer bins and fewer, larger steps. Give it with its most rounds.

    A learning rate of 0.1 becomes 0.28, and one above 0.46 stays as it is.
    """
    settings = dict(task.settings)
    rate = _learning_rate(task.settings)
    faster = max(rate, 0.6 * rate ** (1 / 3))  # The cube root hastens slow rates most, and keeps the rates in order.
    settings["eta"] = faster
    if "n_estimators" in settings:
        settings["n_estimators"] = math.ceil(settings["n_estimators"] * rate / faster)
    settings["max_bin"] = min(settings["max_bin"], _MOST_BINS)
    n_checks = round(_MOST_LEARNING[task.effort] / faster / _CHECK_EVERY)
    most_rounds = int(np.clip(_CHECK_EVERY * n_checks, _FEWEST_ROUNDS, MOST_ROUNDS))
    return replace(task, settings=settings), most_rounds


def _learning_rate(parameters: Mapping[str, Any]) -> float:
    """The learning rate, or XGBoost's default of 0.3. It is kept above zero, so that it can be divided by."""
    return max(parameters.get("eta", 0.3), 1e-9)


def _objective_parameters(mix: Floats) -> dict[str, Any]:
    """The objective and the starting score.

    That score is set here, smoothed, because XGBoost's own is infinite for a class with no rows.
    """
    shares = normalised(mix + 0.5)
    n_classes = len(mix)
    if n_classes == 2:
        return {"objective": "binary:logistic", "base_score": float(np.clip(shares[1], 1e-6, 1 - 1e-6))}
    centred = np.log(shares) - np.log(shares).mean()
    return {"objective": "multi:softprob", "num_class": n_classes, "base_score": json.dumps(centred.tolist())}


def train_booster(
    parameters: Mapping[str, Any],
    train: xgb.DMatrix,
    evaluated: xgb.DMatrix,
    task: Task,
    offset: Floats,
    most_rounds: int = MOST_ROUNDS,
) -> tuple[xgb.Booster, Floats]:
    """Boost until the log loss stops falling, and give the booster at its best round, with its margins on `evaluated`.

    If the task or its settings fix the number of rounds, exactly so many are run. `offset` is added to the margins for
    the loss, to divide the class weights out.

    It calls `Booster.update` and not `xgboost.train`, which MLflow's autologging patches to add a run per call.
    """
    booster = xgb.Booster(dict(parameters), [train])
    fixed_rounds = task.rounds
    if not fixed_rounds:
        fixed_rounds = task.settings.get("n_estimators")
    if fixed_rounds:
        most_rounds = fixed_rounds
    stopping = _EarlyStopping(_learning_rate(parameters))
    best_rounds = 0
    best_margins = None
    for n_done in range(1, most_rounds + 1):
        if task.cancelled():
            raise Cancelled
        booster.update(train, n_done - 1)
        if fixed_rounds or n_done % _CHECK_EVERY:
            continue
        # XGBoost remembers its predictions for this matrix, and adds only the new trees.
        margins = booster.predict(evaluated, output_margin=True, validate_features=False)
        is_best = stopping.record(n_done, _log_loss(margins, task.eval_set, offset))
        if is_best:
            best_rounds = n_done
            best_margins = margins
        if stopping.is_due(n_done):
            break
    if best_margins is None:
        best_rounds = n_done
        best_margins = booster.predict(evaluated, output_margin=True, validate_features=False)
    if not np.isfinite(best_margins).all():
        raise ValueError(f"Boosting diverged: its scores are not finite, with {dict(parameters)}.")
    # Slicing also frees the gradients and cached predictions, which are as long as the data.
    kept = booster[:best_rounds]
    kept.feature_types = train.feature_types
    return kept, by_class(best_margins)


def _log_loss(margins: Floats, rows: EvalSet, offset: Floats) -> float:
    """The mean log loss on the rows to stop on, with the class weights divided out by `offset`."""
    if rows.train_rows is not None:
        margins = margins[rows.train_rows]
    if margins.ndim == 1:
        log_odds = margins + np.float32(offset[1] - offset[0])
        against_truth = log_odds * (1 - 2 * rows.y).astype(np.float32)
        # This is log(1 + exp(x)), in a form that cannot overflow.
        losses = np.maximum(against_truth, 0) + np.log1p(np.exp(-np.abs(against_truth)))
        return mean(losses, rows.weights)
    log_proba = log_softmax(margins + offset)
    return -mean(log_proba[np.arange(len(rows.y)), rows.y], rows.weights)


class _EarlyStopping:
    """Follows the loss from check to check, and says when more rounds are of no use."""

    def __init__(self, learning_rate: float) -> None:
        # Smaller steps need more rounds to show a gain: 20 at a rate of 0.1, and never under two checks or over ten.
        self._patience = float(np.clip(2 / learning_rate, 2 * _CHECK_EVERY, 10 * _CHECK_EVERY))
        self._losses: list[float] = []
        self._loss_to_beat = np.inf
        self._round_of_last_gain = 0

    def record(self, n_rounds: int, loss: float) -> bool:
        """Note the loss after so many rounds, and say whether it is the lowest so far."""
        is_best = not self._losses or loss < min(self._losses)
        self._losses.append(loss)
        if loss < self._loss_to_beat:
            self._round_of_last_gain = n_rounds
            self._loss_to_beat = loss - _LEAST_GAIN * self._losses[0] - 1e-6  # The last term is for a loss of zero.
        return is_best

    def is_due(self, n_rounds: int) -> bool:
        """Say whether the loss has been flat for too long, or is clearly rising."""
        if n_rounds - self._round_of_last_gain >= self._patience:
            return True
        losses = self._losses
        has_risen_twice = len(losses) > 2 and losses[-3] < losses[-2] < losses[-1]
        return has_risen_twice and losses[-1] > min(losses) * (1 + _LEAST_RISE)
