"""What is stored with a study and its trials, as Optuna user attributes. docs/formats.md describes it."""

import base64
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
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
PRESET = "preset"
SAMPLED = "sampled"
GIVEN = "given"

MEASURES = ("recall", "precision", "rate")
STATE_NAMES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}

# MySQL holds 65,535 bytes in an attribute.
_MOST_CHARACTERS = 60_000
# A piece of JSON text can double in length as it is stored as JSON again.
_CHARACTERS_IN_A_PIECE = _MOST_CHARACTERS // 2
# That is enough to tell what went wrong. An error's text can quote a whole table.
_MOST_ERROR_CHARACTERS = 2000
# Half precision reaches 65,504.
_LARGEST_MARGIN = 6e4


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a complete trial found. The lowest `cv_cost` wins among the trials with no `shortfall`.

    `rounds` and `fold_costs` have one entry for each fold. `shortfall` is how far the trial misses the constraints, and
    `nearest` is the closest that it came to each. `smooth_regret` is a score of the probabilities, weighted by the
    costs. Lower is better, and luck moves it less than it moves the cost.
    """

    settings: dict[str, Any]
    decider: Decider
    rounds: list[int]
    cv_cost: float
    fold_costs: list[float]
    shortfall: float
    nearest: list[float | None]
    smooth_regret: float

    def to_json(self) -> dict[str, Any]:
        rule = self.decider.rule
        return {
            "settings": self.settings,
            "rounds": self.rounds,
            "cv_cost": self.cv_cost,
            "fold_costs": self.fold_costs,
            "score": self.cv_cost,
            "shortfall": self.shortfall,
            "nearest": self.nearest,
            "format_version": FORMAT_VERSION,
            "smooth_regret": self.smooth_regret,
            "calibration": self.decider.calibration.to_json(),
            "rule": None if rule is None else rule.to_json(),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Outcome":
        """Read an outcome of any format."""
        strategy = stored["settings"]["strategy"]
        calibration = Calibration.from_json(stored["calibration"])
        rule = Rule.from_json(stored["rule"]) if stored["rule"] else None
        return cls(
            settings=stored["settings"],
            decider=Decider(strategy, calibration, rule, strategy == METACOST),
            rounds=stored["rounds"],
            cv_cost=stored["cv_cost"],
            fold_costs=stored["fold_costs"],
            shortfall=stored["shortfall"],
            nearest=stored["nearest"],
            smooth_regret=stored.get("smooth_regret", 0.0),  # Formats 1 to 3 lack it.
        )


class StoredRows(NamedTuple):
    """The out-of-fold margins that were stored with a trial, and their rows with the trial's probabilities."""

    margins: Floats
    sample: Sample


class Complete(NamedTuple):
    """A trial that ran all of its folds, with its outcome."""

    trial: FrozenTrial
    outcome: Outcome

    def stored_rows(self, validation: Validation) -> StoredRows:
        """Read back the trial's predictions. It stores them for the held-out rows at `validation.stored_positions`."""
        n_classes = len(validation.data.scale)
        margins = unpack_margins(read(self.trial.user_attrs, PREDICTIONS), n_classes)
        proba = self.outcome.decider.calibration.proba(margins)
        return StoredRows(margins, validation.sample(proba, validation.stored_positions))

    @property
    def decisions(self) -> Ints:
        """The trial's decisions on the stored rows."""
        return unpack_decisions(read(self.trial.user_attrs, DECISIONS))


def write(owner: Study | BaseTrial, key: str, value: Any) -> None:
    """Store a value as an attribute of a study or a trial.

    A long value goes in pieces. Their count is written last, so a reader never meets only a part of the value.
    """
    text = json.dumps(value)
    if len(text) <= _MOST_CHARACTERS:
        owner.set_user_attr(key, value)
        return
    starts = range(0, len(text), _CHARACTERS_IN_A_PIECE)
    for number, start in enumerate(starts):
        owner.set_user_attr(f"{key}:{number}", text[start : start + _CHARACTERS_IN_A_PIECE])
    owner.set_user_attr(key, {"pieces": len(starts)})


def read(attributes: Mapping[str, Any], key: str) -> Any:
    """The value that `write` stored under this key, or None."""
    value = attributes.get(key)
    if isinstance(value, dict) and "pieces" in value:
        pieces = [attributes[f"{key}:{number}"] for number in range(value["pieces"])]
        return json.loads("".join(pieces))
    return value


def outcome_of(trial: FrozenTrial) -> Outcome | None:
    """The trial's outcome, or None unless it is a complete trial of costopt's objective."""
    stored = read(trial.user_attrs, OUTCOME)
    if not stored or trial.state != TrialState.COMPLETE:
        return None
    return Outcome.from_json(stored)


def score_of(trial: FrozenTrial) -> float:
    """The figure by which a complete trial's study ranks it: its `cv_cost`, or a smoothed cost in formats 1 and 2."""
    return read(trial.user_attrs, OUTCOME)["score"]


def format_of(trial: FrozenTrial) -> int:
    """The format in which a complete trial was stored. Formats 1 to 3 did not note it, and give 0."""
    return read(trial.user_attrs, OUTCOME).get("format_version", 0)


def origin_of(trial: FrozenTrial) -> str:
    """Where the trial's settings came from: `PRESET`, `SAMPLED` or `GIVEN`."""
    return trial.user_attrs.get(ORIGIN, SAMPLED)


def folds_done(trial: FrozenTrial) -> int:
    """How many folds a trial has got through.

    Not every report is a fold's: a first look is step 0, and a pruned trial's projected cost is the last step.
    """
    if PARTIAL in trial.user_attrs:
        return len(trial.user_attrs[PARTIAL]["fold_costs"])
    n_reports = len(trial.intermediate_values)
    if LOOK in trial.user_attrs and 0 in trial.intermediate_values:
        return n_reports - 1
    return n_reports


def record_error(trial: BaseTrial, error: BaseException | str) -> None:
    """Store with a trial why it failed."""
    text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
    trial.set_user_attr(ERROR, text[:_MOST_ERROR_CHARACTERS])


def finished(study: Study) -> list[FrozenTrial]:
    """The trials that are complete, pruned or failed."""
    return study.get_trials(deepcopy=False, states=list(STATE_NAMES))


class Kind(NamedTuple):
    """The settings that make a kind of trial. A trial is pruned against its kind, and blended with the other kinds."""

    strategy: Any
    features: Any
    early_stopping: Any


def kind_of(settings: Mapping[str, Any]) -> Kind:
    return Kind(settings.get("strategy"), settings.get("features"), settings.get("early_stopping"))


def ranked(trials: Iterable[FrozenTrial]) -> list[Complete]:
    """The complete trials, best first. As in Optuna, the earlier wins a tie.

    A trial of an older format held other rows out, so its cost says nothing against a newer one's. It comes after them.
    """
    complete_trials = []
    for trial in trials:
        outcome = outcome_of(trial)
        if outcome is not None:
            complete_trials.append(Complete(trial, outcome))
    return sorted(complete_trials, key=_place_in_ranking)


def _place_in_ranking(complete: Complete) -> tuple[int, float, float, int]:
    """A key that sorts by the newer format, then the nearer to the constraints, the cheaper and the earlier."""
    trial = complete.trial
    return -format_of(trial), complete.outcome.shortfall, score_of(trial), trial.number


def comparable(trials: Sequence[Complete]) -> list[Complete]:
    """The trials that can be paired row by row with the first. One of another format held other rows out."""
    first_format = format_of(trials[0].trial)
    return [complete for complete in trials if format_of(complete.trial) == first_format]


def on_present_folds(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """The trials, without those that an earlier costopt ran on other folds.

    Only a complete trial notes its format. So if there are older ones, the list starts at the first complete trial of
    the present format, and is empty until there is one.
    """
    formats = {trial.number: format_of(trial) for trial in trials if OUTCOME in trial.user_attrs}
    present_numbers = [number for number, version in formats.items() if version == FORMAT_VERSION]
    if len(present_numbers) == len(formats):
        return list(trials)
    if not present_numbers:
        return []
    first_number = min(present_numbers)
    return [trial for trial in trials if trial.number >= first_number]


def pack_margins(margins: Floats) -> str:
    """Margins as text. They are in half precision, and relative to the first class, which then needs no column."""
    relative = np.clip(margins[:, 1:] - margins[:, :1], -_LARGEST_MARGIN, _LARGEST_MARGIN)
    return base64.b64encode(relative.astype("<f2").tobytes()).decode()


def unpack_margins(packed: str, n_classes: int) -> Floats:
    """The margins that `pack_margins` wrote, with 0 for the first class."""
    relative = np.frombuffer(base64.b64decode(packed), "<f2").reshape(-1, n_classes - 1)
    return np.column_stack([np.zeros(len(relative)), relative])


def pack_decisions(decisions: Ints) -> str:
    """Decisions as text. A byte holds any action, since there are at most 256."""
    compressed = zlib.compress(decisions.astype(np.uint8).tobytes())
    return base64.b64encode(compressed).decode()


def unpack_decisions(packed: str) -> Ints:
    as_bytes = zlib.decompress(base64.b64decode(packed))
    return np.frombuffer(as_bytes, np.uint8).astype(np.intp)
