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
_OWN_NOTE = re.compile(
    r"Estimated cost per row on new data: \*\*[^*]*\*\*\. Trial \d+ was chosen\."
    r"( (The runner-up is|(Both|All \d+|Of the \d+) runners-up|No other trial is)[^.]*\.)?"
    r"( The search gained .*? More trials (may|are unlikely to) help\.)?"
)


@dataclass(frozen=True)
class RunData:
    """`steps` are metrics with a value for each fold. Only a result has `ranks` by trial number, and `companions`."""

    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    steps: dict[str, list[float]] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)
    companions: dict[str, dict[str, float]] = field(default_factory=dict)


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


def trial_name(number: Any, state: str | None, is_chosen: bool = False) -> str:
    """Charts name their runs, but show no tags."""
    mark = "chosen" if is_chosen else state if state in ("pruned", "failed") else None
    return f"trial {number} ({mark})" if mark else f"trial {number}"


def with_note(existing: str | None, sentences: str) -> str:
    """The run's Description. Only costopt's own sentences are ever replaced, and only if they are still there."""
    found = _OWN_NOTE.match(sentences)
    own = found[0] if found else sentences
    if not existing:
        return f"{own} Open report.html under Artifacts for the whole picture."
    return _OWN_NOTE.sub(lambda _: own, existing, count=1)
