"""What is stored with a study and its trials, as Optuna user attributes. docs/formats.md describes it."""

import base64
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from costopt._base.arrays import Floats, Ints
from costopt.decisions.calibration import Calibration
from costopt.decisions.rule import METACOST, Decider, Rule
from costopt.decisions.sample import Sample
from costopt.validation.scheme import Validation

FORMAT_VERSION = 5

SPEC = "costopt:spec"
OUTCOME = "costopt:outcome"
PREDICTIONS = "costopt:predictions"
DECISIONS = "costopt:decisions"
PARTIAL_COST = "costopt:partial_cost"
LOOK = "costopt:look"
PARTIAL = "costopt:partial"
ERROR = "costopt:error"
OWNER = "costopt:worker"
ORIGIN = "costopt:origin"

# A trial's settings are one of costopt's presets, were drawn by the sampler, or were given by the user.
PRESET, SAMPLED, GIVEN = "preset", "sampled", "given"

MEASURES = ("recall", "precision", "rate")
# MySQL holds 65,535 bytes in an attribute, and a piece of JSON can double as it is stored as JSON again.
_MOST_CHARACTERS = 60_000

STATE_NAMES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


@dataclass(frozen=True, eq=False)
class Outcome:
    """A complete trial. The lowest `score` wins among those with no `shortfall` on the constraints.

    That is its `cv_cost`, but a study of format 1 or 2 stored a smoothed cost there.
    """

    settings: dict[str, Any]
    decider: Decider
    rounds: list[int]
    cv_cost: float
    fold_costs: list[float]
    score: float
    shortfall: float
    nearest: list[float | None]
    format_version: int = 0  # Formats 1 to 3 did not note it.
    smooth_regret: float = 0.0  # The smoothed cost above that of perfect decisions. Luck moves it less than the cost.

    def to_json(self) -> dict[str, Any]:
        rule = self.decider.rule
        plain = {name: value for name, value in vars(self).items() if name != "decider"}
        return plain | {"calibration": self.decider.calibration.to_json(), "rule": rule and rule.to_json()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Outcome":
        plain = {
            name: value for name, value in stored.items() if name not in ("calibration", "rule", "rounds_optimism")
        }
        rule = stored["rule"] and Rule.from_json(stored["rule"])
        strategy = stored["settings"]["strategy"]
        decider = Decider(strategy, Calibration.from_json(stored["calibration"]), rule, strategy == METACOST)
        return cls(decider=decider, **plain)


class Complete(NamedTuple):
    trial: FrozenTrial
    outcome: Outcome

    def stored_rows(self, folds: Validation) -> tuple[Floats, Sample]:
        """The out-of-fold margins that were stored with it, and their rows."""
        margins = unpack_margins(read(self.trial.user_attrs, PREDICTIONS), len(folds.data.scale))
        return margins, folds.sample(self.outcome.decider.calibration.proba(margins), folds.stored_positions)

    @property
    def decisions(self) -> Ints:
        """On the stored rows."""
        return unpack_decisions(read(self.trial.user_attrs, DECISIONS))


def write(owner: Study | BaseTrial, key: str, value: Any) -> None:
    """A long value goes in pieces. Their count is written last, so a reader never meets a part of it."""
    text, size = json.dumps(value), _MOST_CHARACTERS // 2
    if len(text) > _MOST_CHARACTERS:
        for number, start in enumerate(range(0, len(text), size)):
            owner.set_user_attr(f"{key}:{number}", text[start : start + size])
        value = {"pieces": number + 1}
    owner.set_user_attr(key, value)


def read(attributes: Mapping[str, Any], key: str) -> Any:
    value = attributes.get(key)
    if isinstance(value, dict) and "pieces" in value:
        return json.loads("".join(attributes[f"{key}:{number}"] for number in range(value["pieces"])))
    return value


def outcome_of(trial: FrozenTrial) -> Outcome | None:
    stored = read(trial.user_attrs, OUTCOME)
    return Outcome.from_json(stored) if stored and trial.state == TrialState.COMPLETE else None


def origin_of(trial: FrozenTrial) -> str:
    return trial.user_attrs.get(ORIGIN, SAMPLED)


def folds_done(trial: FrozenTrial) -> int:
    """A first look is reported as step 0, and a pruned trial's projected cost as the last step. Neither is a fold."""
    if PARTIAL in trial.user_attrs:
        return len(trial.user_attrs[PARTIAL]["fold_costs"])
    return len(trial.intermediate_values) - (LOOK in trial.user_attrs and 0 in trial.intermediate_values)


def record_error(trial: BaseTrial, error: BaseException | str) -> None:
    trial.set_user_attr(ERROR, (error if isinstance(error, str) else f"{type(error).__name__}: {error}")[:2000])


def finished(study: Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=list(STATE_NAMES))


def kind_of(settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Trials of one kind are too alike to gain from a blend, and those of different kinds are not."""
    return tuple(settings.get(name) for name in ("strategy", "features", "early_stopping"))


def ranked(trials: Iterable[FrozenTrial]) -> list[Complete]:
    """The complete trials, best first. As in Optuna, the earlier wins a tie."""
    pairs = [Complete(trial, outcome) for trial in trials if (outcome := outcome_of(trial))]
    return sorted(pairs, key=lambda one: (one.outcome.shortfall, one.outcome.score, one.trial.number))


def pack_margins(margins: Floats) -> str:
    """Half precision, and relative to the first class, which then needs no column."""
    return base64.b64encode(np.clip(margins[:, 1:] - margins[:, :1], -6e4, 6e4).astype("<f2").tobytes()).decode()


def unpack_margins(packed: str, n_classes: int) -> Floats:
    relative = np.frombuffer(base64.b64decode(packed), "<f2").reshape(-1, n_classes - 1)
    return np.column_stack([np.zeros(len(relative)), relative])


def pack_decisions(decisions: Ints) -> str:
    """A byte holds any action, since there are at most 256."""
    return base64.b64encode(zlib.compress(decisions.astype(np.uint8).tobytes())).decode()


def unpack_decisions(packed: str) -> Ints:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), np.uint8).astype(np.intp)
