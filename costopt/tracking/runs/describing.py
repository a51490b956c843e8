"""A study, its trials and its result as the params, metrics and tags of their runs."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from costopt._base.wording import significant
from costopt._version import __version__
from costopt.decisions.constraints.kinds import constraint_from_json, constraint_in_words
from costopt.decisions.costs.matrix import costs_from_json, costs_in_words
from costopt.decisions.rule import METACOST
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.summary import blend_of, columns_in_words, estimated_saving
from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.search.storage.store import is_generated
from costopt.search.trials.space import relevant
from costopt.tracking.runs.run_data import (
    BEST_TRIAL,
    BLEND,
    COST,
    EXACT_PARAMS,
    MODEL_MARK,
    NOTE,
    ORDER,
    PROJECTED,
    RESULT,
    STATE,
    TRIAL,
    RunData,
)
from costopt.validation.settings import THRESHOLD_PREFIX

LONGEST_VALUE = 5_000
_SIGNS = {"<=": "at_most", "≤": "at_most", ">=": "at_least", "≥": "at_least", "<": "below", ">": "above"}
_SIGNS |= {"+": "plus", "%": "percent", "=": "equals", "&": "and"}


def _texts(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    return {prefix + name: short(values[text]) for text, name in label_keys(values).items()}


def _exact(values: Mapping[str, Any]) -> dict[str, str]:
    text = json.dumps(values, ensure_ascii=False, default=str)
    return {EXACT_PARAMS: text} if len(text) <= LONGEST_VALUE else {}


def _by_label(prefix: str, labels: Any, values: Mapping[Any, Any]) -> dict[str, Any]:
    keys = label_keys(labels)
    return {prefix + keys[str(label)]: value for label, value in values.items() if value is not None}


def _with_thresholds(settings: Mapping[str, Any], classes: Any, thresholds: Any) -> dict[str, Any]:
    """Every class's threshold, under the same key on every run."""
    if thresholds is None:
        return dict(settings)
    others = {name: value for name, value in settings.items() if not name.startswith(THRESHOLD_PREFIX)}
    return others | _by_label(THRESHOLD_PREFIX, classes, dict(zip(classes, thresholds, strict=True)))


def _rows_digest(spec: Mapping[str, Any]) -> str:
    """Of what makes two studies' costs comparable, which their features are no part of."""
    options = spec["options"]
    return digest([spec.get("row_costs"), *(options[name] for name in ("y", "sample_weight", "groups", "costs"))], 16)


def of_study(spec: Mapping[str, Any] | None) -> RunData:
    """MLflow never lets a param be overwritten, so each keeps the value that it had when the study began."""
    tags = {"costopt.version": __version__}
    if spec is None:
        return RunData(tags=tags)
    options = {name: one for name, one in spec["options"].items() if name not in ("y", "sample_weight", "groups")}
    costs = costs_from_json(options["costs"])
    if stand_ins := [
        f"{own} is {label}" for label, own in label_keys([*costs.classes, *costs.actions]).items() if own != label
    ]:
        tags["costopt.labels"] = "; ".join(stand_ins)[:LONGEST_VALUE]
    shown = {
        **{f"assume_{name}": str(one) for name, one in costs.assumptions.items()},
        "data_fingerprint": _rows_digest(spec),
        "features_fingerprint": options.pop("X"),
        "folds_fingerprint": options.pop("folds"),
        "estimator": options["estimator"][0] if options.get("estimator") else "XGBoost",
        "time": options.get("time") and options["time"][0],
        "costs": costs_in_words(costs, spec.get("costliest", 1)),
        "constraints": "; ".join(constraint_in_words(constraint_from_json(one)) for one in options["constraints"])
        or "none",
    }
    tags["costopt.search_space"] = short(options["search_space"])  # A resume may change it, which a param cannot show.
    return RunData(_texts(options | shown | {name: spec[name] for name in ("rows", "features", "n_folds")}), tags=tags)


def title_of(name: str, spec: Mapping[str, Any] | None) -> str:
    """A study that its user did not name is called by what it is."""
    if spec is None or not is_generated(name):
        return name
    options = spec["options"]
    parts = []
    if options.get("estimator"):
        parts.append(options["estimator"][0])
    if options["strategy"] == METACOST:
        parts.append("MetaCost")
    elif METACOST in options["strategy"]:
        parts.append("both strategies")
    what = ", ".join(parts) or "XGBoost"
    if spec.get("companions"):
        what += " with companions"
    return f"{spec.get('target') or 'study'}: {what}, {spec['rows']:,} rows"


def thresholds_in(params: Mapping[str, str]) -> dict[str, float]:
    return {name: float(value) for name, value in params.items() if name.startswith(THRESHOLD_PREFIX)}


def _for_the_table(cost: float, trial: FrozenTrial, shortfall: float = 0.0) -> dict[str, float]:
    """The one cost to show, and a key to sort by, under which ties and broken limits fall as in the study."""
    later = 1e-13 * (abs(cost) or 1) * (trial.number + 1e4 * (trial.state != TrialState.COMPLETE))
    return {COST: float(significant(cost, 4, "")), ORDER: 1e300 if shortfall else cost + later}


def dataset_of(spec: Mapping[str, Any]) -> dict[str, str]:
    """The arguments of MLflow's `Dataset`."""
    columns = [{"type": kind, "name": name, "required": True} for name, kind in spec.get("columns", {}).items()]
    return {
        "name": (spec.get("target") or "labels")[:200],
        "digest": _rows_digest(spec)[:8],
        "source_type": "code",
        "source": json.dumps({"tags": {}}),
        "schema": json.dumps({"mlflow_colspec": columns}, ensure_ascii=False),
        "profile": json.dumps({"num_rows": spec["rows"]}),
    }


def of_trial(trial: FrozenTrial, spec: Mapping[str, Any] | None) -> RunData:
    """Only a complete trial has a `cv_cost`, so that no partial cost is ever sorted or plotted among those."""
    params, metrics = dict(trial.params), {"folds": float(records.folds_done(trial))}
    known = trial.user_attrs.get(records.PARTIAL, {})
    fold_costs, thresholds = known.get("fold_costs", []), known.get("thresholds")
    if spec is not None and spec["options"]["thresholds"] in ("auto", "solve") and not thresholds_in(params):
        thresholds = None  # Until all folds are done, a trial is judged by the theoretical ones.
    if spec is not None:
        params = relevant(spec["fixed"] | params | known.get("settings", {}))
    if records.LOOK in trial.user_attrs:
        metrics["look_cost"] = trial.user_attrs[records.LOOK]
    if trial.state == TrialState.COMPLETE:
        metrics["cv_cost"] = metrics[PROJECTED] = trial.values[0]
    elif records.PARTIAL_COST in trial.user_attrs and trial.state == TrialState.PRUNED:
        metrics["partial_cost"] = trial.user_attrs[records.PARTIAL_COST]
    if spec is None:
        return RunData(_texts(params), metrics, _exact(params))
    costs = spec["options"]["costs"]
    if known and np.isfinite(projected := trial.intermediate_values.get(spec["n_folds"], np.nan)):
        metrics[PROJECTED] = projected
    if (outcome := records.outcome_of(trial)) is not None:
        params |= outcome.settings
        fold_costs, thresholds = outcome.fold_costs, outcome.decider.rule and outcome.decider.rule.thresholds.tolist()
        metrics |= {
            "cv_cost": outcome.cv_cost,
            PROJECTED: outcome.cv_cost,
            "score": outcome.score,
            "rounds": sum(outcome.rounds) / len(outcome.rounds),
            "folds": len(outcome.rounds),
        }
        for measure in records.MEASURES:
            labels = costs["classes" if measure == "recall" else "actions"]
            metrics |= _by_label(f"{measure}_", labels, trial.user_attrs.get(measure, {}))
        if outcome.nearest:
            metrics["constraint_shortfall"] = outcome.shortfall
    shown = _texts(_with_thresholds(params, costs["classes"], thresholds))
    shown["origin"] = records.origin_of(trial)
    if PROJECTED in metrics:
        metrics |= _for_the_table(metrics[PROJECTED], trial, metrics.get("constraint_shortfall", 0.0))
    metrics |= thresholds_in(shown)
    return RunData(shown, metrics, _exact(params), {"fold_cost": fold_costs})


def trial_tags(trial: FrozenTrial) -> dict[str, str]:
    """The tags that a trial's run is created with."""
    tags = {TRIAL: str(trial.number), STATE: records.STATE_NAMES[trial.state]}
    if trial.state == TrialState.FAIL:
        unknown = "It ended without a result: its process may have been killed."
        tags["costopt.error"] = trial.user_attrs.get(records.ERROR, unknown)
    return tags


def of_model(model: ModelParts) -> RunData:
    thresholds, estimate = model.rule and model.rule.thresholds.tolist(), model.profile and model.profile.estimate
    names = "estimated_cost", "estimated_cost_low", "estimated_cost_high"
    metrics = dict(zip(names, vars(estimate).values(), strict=True)) if estimate else {}
    return RunData(_texts(_with_thresholds(model.params or {}, model.costs.classes, thresholds)), metrics)


def of_result(result: StudyResult) -> RunData:
    """Its params are the logged model's. On the run they are tags, because extending a study can change them."""
    estimate, evaluation, model = result.estimate, Evaluation(scored(result)), result.model
    thresholds = _by_label(THRESHOLD_PREFIX, model.costs.classes, model.thresholds or {})
    savings = estimated_saving(result, evaluation).share
    metrics = {
        "estimated_cost": estimate.value,
        "estimated_cost_low": estimate.low,
        "estimated_cost_high": estimate.high,
        "best_cost": result.cv_cost,
        "gain": result.gain.per_row.value,
        "gain_low": result.gain.per_row.low,
        "gain_high": result.gain.per_row.high,
        "baseline_cost": evaluation.without_model[1].other_cost,
        **({} if savings is None else {"estimated_savings": savings}),
        **{f"trials_{state}": count for state, count in result.trial_counts.items()},
        **thresholds,
    }
    params = _with_thresholds(result.params, model.costs.classes, model.rule and model.rule.thresholds.tolist())
    tags = _texts(params, "best_") | _exact(result.params)
    tags |= {
        BEST_TRIAL: str(result.number),
        BLEND: _blend_in_words(result),
        "costopt.columns": columns_in_words(model)[:LONGEST_VALUE],
        NOTE: _description(result),
        MODEL_MARK: _model_mark(result),
        RESULT: f"{_model_mark(result)} of {len(result.trials)}",
    }
    weights = {str(number): weight for number, weight in result.blended.items()}
    ranks = {str(trial.number): rank for rank, (trial, _) in enumerate(records.ranked(result.trials), 1)}
    return RunData(_texts(params), metrics, tags, {}, ranks, result.members.iloc[1:].to_dict("index"), weights)


def _blend_in_words(result: StudyResult) -> str:
    """The companions come first, since a narrow column shows only the start."""
    weights = result.members.weight.iloc[1:].sort_values(ascending=False)
    used = ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items() if weight)
    return used[:LONGEST_VALUE] or ("no companion helped" if len(weights) else "no companions")


def _model_mark(result: StudyResult) -> str:
    """It changes when the model or its estimate does, which can happen while the chosen trial stays."""
    rule = result.model.rule and result.model.rule.to_json()
    figures = [vars(result.estimate), result.members.to_dict(), result.blended, rule]
    # Training the same model again can change the last digits.
    rounded = json.loads(json.dumps(figures), parse_float=lambda number: f"{float(number):.6g}")
    return f"trial {result.number} {digest(rounded, 6)}"


def _description(result: StudyResult) -> str:
    sentences = [f"Estimated cost per row on new data: **{result.estimate}**. Trial {result.number} was chosen."]
    if blend_of(result):
        sentences.append(f"The model is a blend of {as_markdown(blend_of(result))}.")
    sentences += [result.runners_up, result.by_strategy, str(result.gain)]
    sentences += [f"Trials: {result.trials_in_words}.", result.ending]
    sentences.append(f"The current model is the one whose name ends in “{_model_mark(result)}”.")
    return " ".join(filter(None, sentences))


def as_markdown(text: str) -> str:
    """On one line, and with nothing that would be read as markup. MLflow shows a needless backslash, so few get one."""
    return re.sub(r"([\\`*_\[\]])", r"\\\1", escape(" ".join(text.split()), quote=False))


def digest(value: Any, length: int) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:length]


def key(name: str) -> str:
    """One bad key makes MLflow refuse a whole batch. Signs become words, so that `<30` still names its class."""
    words = unicodedata.normalize("NFC", name)
    # MLflow refuses vowel marks, and without them a Hindi or Thai word would read as another. So it gets a stand-in.
    words = re.sub(
        r"[^\x00-\x7f]+", lambda word: f"label_{digest(word[0], 6)}" if _has_marks(word[0]) else word[0], words
    )
    for sign, word in _SIGNS.items():
        words = words.replace(sign, f"_{word}_")
    safe = re.sub(r"[^\w\-. ]|\.(?!\d)", "_", words)[:200].strip()
    return name if safe == name else re.sub(r" *_[_ ]*", "_", safe).strip("_")


def _has_marks(text: str) -> bool:
    return any(unicodedata.category(letter).startswith("M") for letter in text)


def label_keys(labels: Iterable[Any]) -> dict[str, str]:
    """By each label's text. Labels that would share a key get a digest too."""
    keys = {str(label): key(str(label)) for label in labels}
    counts = Counter(keys.values())
    return {
        label: own if own == label or (own and counts[own] == 1) else f"{own}_{digest(label, 6)}"
        for label, own in keys.items()
    }


def short(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(f"{value:.4g}"))
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))[:LONGEST_VALUE]
