"""What a run holds, as plain records that need no MLflow, and the names of its tags and metrics."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

LONGEST_RUN_NAME = 250  # This is the width of MLflow's column for a run's name.

# These tags are MLflow's own.
PARENT = "mlflow.parentRunId"
RUN_NAME = "mlflow.runName"
NOTE = "mlflow.note.content"  # The run's description, which the user can edit in the UI.

# These tags are on several kinds of run.
KIND = "costopt.kind"  # "study", "trial", "companion", "backtest", "monitor" or "model".
STUDY_KEY = "costopt.study_key"  # All the runs of one study share it.
EXACT_PARAMS = "costopt.params"  # The settings as JSON, since the params themselves are rounded.

# These tags are on a study's parent run.
STUDY_NAME = "costopt.study"  # The study's name in its storage.
GIVEN_NAME = "costopt.run_name"  # The last `run_name` that the user gave to the tracker.
COSTOPT_NOTE = "costopt.note"  # The sentences of the description that costopt wrote.
BEST_TRIAL = "costopt.best_trial"
BLEND = "costopt.blend"  # The companions' weights, in words.
MODEL_ID = "costopt.model_id"  # The current logged model.
MODEL_PATH = "costopt.model_path"  # On a server without logged models, its folder among the run's artifacts.
MODEL_MARK = "costopt.model"  # It tells one model from another, as in "trial 7 3fa9c1".
RESULT = "costopt.result"  # The mark of the result that is wholly in MLflow, as in "trial 7 3fa9c1 of 40".

# These tags are on a child run.
TRIAL = "costopt.trial"  # The trial's number.
STATE = "costopt.state"  # "complete", "pruned" or "failed".
CHOSEN = "costopt.chosen"  # Only the best trial has it.
COMPANION = "costopt.companion"  # The companion's name.

# This tag is on a logged model. It is "false" once the study has a later one.
CURRENT = "costopt.current"

# These metrics are on a trial's run.
CV_COST = "cv_cost"  # Only a complete trial has it.
PROJECTED = "projected_cost"  # The same, or for a pruned trial what it would likely have cost on all the folds.
COST = "cost"  # The projected cost, rounded for the table.
ORDER = "order"  # Sorted by this, the trials stand as the study ranks them.
SHORTFALL = "constraint_shortfall"
MODEL_PREFIX = "model_"  # Before a threshold's name, on a trial that is in the model, it means the model's own.


@dataclass(frozen=True)
class RunData:
    """What is to be logged to one run.

    The last three fields are only for a study's result, and go to its child runs. A result that waits in an outbox is
    stored under these fields' names, so they must keep them.
    """

    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    steps: dict[str, list[float]] = field(default_factory=dict)  # Metrics that have a value for each fold.
    ranks: dict[str, int] = field(default_factory=dict)  # By trial number.
    companions: dict[str, dict[str, float]] = field(default_factory=dict)  # Each one's metrics, by its name.
    weights: dict[str, float] = field(default_factory=dict)  # By number, for the trials that are in the model.


def milliseconds(moment: datetime | None) -> int:
    """A moment as MLflow counts time. None means now."""
    seconds = time.time() if moment is None else moment.timestamp()
    return int(seconds * 1000)


def status_after(error: BaseException | None) -> str:
    """MLflow's status for a run that ended with this error, or with none. Ctrl-C is no `Exception`, and kills it."""
    if error is None:
        return "FINISHED"
    if isinstance(error, Exception):
        return "FAILED"
    return "KILLED"


def trial_name(number: Any, remark: str | None) -> str:
    """The name of a trial's run, such as "trial 7 (chosen)".

    Charts name their runs, but show no tags, so the remark goes in the name. So does the fact that a pruned trial's
    cost is projected.
    """
    if remark in (None, "complete"):
        return f"trial {number}"
    if remark == "pruned":
        return f"trial {number} (pruned): projected"
    return f"trial {number} ({remark})"
