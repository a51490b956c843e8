"""What a study and its trials are called in MLflow: the params, metrics and tags of each run."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from costopt._version import __version__
from costopt.reporting.evaluation import summarise
from costopt.reporting.scored import scored
from costopt.reporting.summary import columns_in_words, estimated_saving, trial_counts
from costopt.search.result import StudyResult
from costopt.search.space import THRESHOLD_PREFIX, relevant
from costopt.search.storage import records

KIND, STUDY_KEY, STUDY_NAME = "costopt.kind", "costopt.study_key", "costopt.study"
STATE, TRIAL, CHOSEN = "costopt.state", "costopt.trial", "costopt.chosen"
RESULT, MODEL_ID = "costopt.result", "costopt.model_id"
PARENT = "mlflow.parentRunId"
_LONGEST_VALUE = 5_000


@dataclass(frozen=True)
class RunData:
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)


def key(name: str) -> str:
    """One bad key makes MLflow refuse a whole batch. A changed name gets a digest, so that two never merge."""
    safe = re.sub(r"[^\w\- ]", "_", unicodedata.normalize("NFC", name))[:200].strip()
    return safe if safe == name else f"{safe}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def _texts(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    texts = {
        name: one if isinstance(one, str) else json.dumps(one, ensure_ascii=False, default=str)
        for name, one in values.items()
    }
    return {key(prefix + name): text[:_LONGEST_VALUE] for name, text in texts.items()}


def of_study(spec: Mapping[str, Any] | None) -> RunData:
    """Only what a resume cannot change may be a param, since MLflow never lets one be overwritten."""
    tags = {"costopt.version": __version__}
    if spec is None:
        return RunData(tags=tags)
    options = dict(spec["options"])
    data = json.dumps([options.pop(name) for name in ("X", "y", "sample_weight", "groups")])
    fingerprints = {
        "data_fingerprint": hashlib.sha256(data.encode()).hexdigest()[:16],
        "folds_fingerprint": options.pop("folds"),
    }
    return RunData(
        _texts(options | fingerprints | {name: spec[name] for name in ("rows", "features", "n_folds")}), tags=tags
    )


def of_trial(trial: FrozenTrial, spec: Mapping[str, Any] | None) -> RunData:
    params, metrics = dict(trial.params), {"folds": float(records.folds_done(trial))}
    if spec is not None:
        params = relevant(spec["fixed"] | params)
    if trial.state == TrialState.COMPLETE:
        metrics["cv_cost"] = trial.values[0]
    elif records.PARTIAL_COST in trial.user_attrs and trial.state == TrialState.PRUNED:
        metrics["partial_cost"] = trial.user_attrs[records.PARTIAL_COST]
    if (outcome := records.outcome_of(trial)) is not None and spec is not None:
        params |= outcome.settings
        metrics |= {
            "cv_cost": outcome.cv_cost,
            "score": outcome.score,
            "rounds": sum(outcome.rounds) / len(outcome.rounds),
            "folds": len(outcome.rounds),
        }
        for measure in records.MEASURES:
            found = trial.user_attrs.get(measure, {}).items()
            metrics |= {key(f"{measure}_{label}"): value for label, value in found if value is not None}
        if outcome.nearest:
            metrics["constraint_shortfall"] = outcome.shortfall
        if (rule := outcome.decider.rule) is not None:
            by_label = zip(spec["options"]["costs"]["classes"], rule.thresholds.tolist(), strict=True)
            params |= {f"{THRESHOLD_PREFIX}{label}": value for label, value in by_label}
    return RunData(_texts(params), metrics)


def trial_tags(trial: FrozenTrial) -> dict[str, str]:
    tags = {STATE: records.STATE_NAMES[trial.state]}
    if trial.state == TrialState.FAIL:
        tags["costopt.error"] = trial.user_attrs.get(
            records.ERROR, "It ended without a result: its process may have been killed."
        )
    return tags


def of_result(result: StudyResult) -> RunData:
    """The best parameters are tags, because extending a study can change them."""
    estimate, evaluation = result.estimate, summarise(scored(result))
    thresholds = {f"{THRESHOLD_PREFIX}{label}": value for label, value in (result.model.thresholds_ or {}).items()}
    savings = estimated_saving(result, evaluation).share
    metrics = {
        "estimated_cost": estimate.value,
        "estimated_cost_low": estimate.low,
        "estimated_cost_high": estimate.high,
        "best_cost": result.cv_cost,
        "baseline_cost": evaluation.permitted_cost,
        **({} if savings is None else {"estimated_savings": savings}),
        **{f"trials_{state}": count for state, count in trial_counts(result).items()},
        **{key(name): value for name, value in thresholds.items()},
    }
    note = (
        f"Estimated cost per row on new data: **{estimate}**. Trial {result.number} was chosen. "
        "Open report.html under Artifacts for the whole picture."
    )
    tags = _texts(result.params | thresholds, "best_") | {
        "costopt.best_trial": str(result.number),
        "costopt.columns": columns_in_words(result.model)[:_LONGEST_VALUE],
        "mlflow.note.content": note,
    }
    return RunData({}, metrics, tags | {RESULT: result_mark(result)})


def result_mark(result: StudyResult) -> str:
    return f"trial {result.number} of {len(result.trials)}"
