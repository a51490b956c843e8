"""What a run holds, as plain records that need no MLflow, and the names of its tags."""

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
MODEL_PREFIX = "model_"  # Before a threshold's name, on a trial that is in the model, it means the model's own.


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


def milliseconds(moment: datetime | None) -> int:
    return int((time.time() if moment is None else moment.timestamp()) * 1000)


def trial_name(number: Any, mark: str | None) -> str:
    """Charts name their runs, but show no tags. A pruned trial's cost is projected, so its name says so."""
    if mark in (None, "complete"):
        return f"trial {number}"
    if mark == "pruned":
        return f"trial {number} (pruned): projected"
    return f"trial {number} ({mark})"


def with_note(description: str | None, earlier: str | None, sentences: str) -> str:
    """The run's description. What the user has written stays, and only costopt's `earlier` sentences are replaced."""
    if not description:
        return f"{sentences} Open report.html under Artifacts for the whole picture."
    if earlier is None:
        return f"{sentences}\n\n{description}"
    return description.replace(earlier, sentences, 1)
