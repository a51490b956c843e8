"""What a run holds, as plain records that need no MLflow, and the names of its tags."""

import re
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

KIND, STUDY_KEY, STUDY_NAME = "costopt.kind", "costopt.study_key", "costopt.study"
STATE, TRIAL, CHOSEN, COMPANION = "costopt.state", "costopt.trial", "costopt.chosen", "costopt.companion"
RESULT, BEST_TRIAL, EXACT_PARAMS = "costopt.result", "costopt.best_trial", "costopt.params"
MODEL_ID, MODEL_PATH, MODEL_MARK, CURRENT = "costopt.model_id", "costopt.model_path", "costopt.model", "costopt.current"
GIVEN_NAME, BLEND, PROJECTED = "costopt.run_name", "costopt.blend", "projected_cost"
PARENT, RUN_NAME, NOTE = "mlflow.parentRunId", "mlflow.runName", "mlflow.note.content"
COST, ORDER, OWN_NOTE = "cost", "order", "costopt.note"
_NOTE_BEFORE_1_3 = re.compile(
    r"Estimated cost per row on new data: \*\*[^*]*\*\*\. Trial \d+ was chosen\."
    r"( (The runner-up is|(Both|All \d+|Of the \d+) runners-up|No other trial is)[^.]*\.)?"
)


@dataclass(frozen=True)
class RunData:
    """`steps` are metrics with a value for each fold. Only a result has `ranks` by trial number, and `companions`.

    It also has the `weights` of the trials that are in the model.
    """

    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    steps: dict[str, list[float]] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)
    companions: dict[str, dict[str, float]] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TrialRunData:
    """`tags` are those that the run is created with. The times are in milliseconds."""

    number: int
    tags: dict[str, str]
    data: RunData
    started: int
    ended: int


def milliseconds(moment: datetime | None) -> int:
    return int((time.time() if moment is None else moment.timestamp()) * 1000)


def trial_name(number: Any, mark: str | None) -> str:
    """Charts name their runs, but show no tags. A pruned trial's cost is projected, so its name says so."""
    return f"trial {number}" + f" ({mark})" * (mark not in (None, "complete")) + ": projected" * (mark == "pruned")


def with_note(existing: str | None, earlier: str | None, sentences: str) -> str:
    """The run's Description. Only costopt's own `earlier` sentences are replaced, if they are still there."""
    if not existing:
        return f"{sentences} Open report.html under Artifacts for the whole picture."
    return (
        existing.replace(earlier, sentences, 1)
        if earlier
        else _NOTE_BEFORE_1_3.sub(lambda _: sentences, existing, count=1)
    )
