"""What the runs show of a study's result, and of a model that is registered by itself."""

import json

from costopt.decisions.intervals import Estimate
from costopt.decisions.rule import THRESHOLD_PREFIX
from costopt.model.parts import ModelParts
from costopt.reporting.decided_rows import scored
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.summary import blend_of, columns_in_words, estimated_saving
from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.tracking.runs.run_data import BEST_TRIAL, BLEND, MODEL_MARK, NOTE, RESULT, RunData
from costopt.tracking.runs.texts import (
    LONGEST_VALUE,
    as_markdown,
    as_params,
    digest,
    exact_params_tag,
    keyed_by_label,
    thresholds_of,
    with_thresholds,
)


def describe_model(model: ModelParts) -> RunData:
    """A model's settings and thresholds, and its estimated cost if it has one."""
    params = {} if model.params is None else model.params
    settings = with_thresholds(params, model.costs.classes, thresholds_of(model.rule))
    metrics = {}
    if model.profile and model.profile.estimate:
        metrics = _with_interval("estimated_cost", model.profile.estimate)
    return RunData(as_params(settings), metrics)


def describe_result(result: StudyResult) -> RunData:
    """All that a study's result adds to its runs.

    The params are for the logged model. On the parent run they are tags, because extending a study can change them.
    """
    model = result.model
    settings = with_thresholds(result.params, model.costs.classes, thresholds_of(model.rule))
    model_mark = _model_mark(result)
    tags = {
        **as_params(settings, "best_"),
        **exact_params_tag(result.params),
        BEST_TRIAL: str(result.number),
        BLEND: _companions_in_words(result),
        "costopt.columns": columns_in_words(model)[:LONGEST_VALUE],
        NOTE: _description(result, model_mark),
        MODEL_MARK: model_mark,
        RESULT: f"{model_mark} of {len(result.trials)}",
    }
    best_first = [complete.trial.number for complete in records.ranked(result.trials)]
    return RunData(
        params=as_params(settings),
        metrics=_result_metrics(result),
        tags=tags,
        ranks={str(number): rank for rank, number in enumerate(best_first, 1)},
        companions=result.members.iloc[1:].to_dict("index"),  # The first member stands for the trials.
        weights={str(number): weight for number, weight in result.blended.items()},
    )


def _result_metrics(result: StudyResult) -> dict[str, float]:
    """The parent run's metrics: the estimate, the savings, the counts of trials and the model's thresholds."""
    evaluation = Evaluation(scored(result))  # It is of the out-of-fold rows.
    _, saving_over_no_model = evaluation.without_model
    metrics = {
        **_with_interval("estimated_cost", result.estimate),
        "best_cost": result.cv_cost,
        **_with_interval("gain", result.gain.per_row),
        "baseline_cost": saving_over_no_model.other_cost,  # The cost per row of deciding without a model.
    }
    share_saved = estimated_saving(result, evaluation).share
    if share_saved is not None:
        metrics["estimated_savings"] = share_saved
    for state, count in result.trial_counts.items():
        metrics[f"trials_{state}"] = count
    model = result.model
    thresholds = {} if model.thresholds is None else model.thresholds
    return metrics | keyed_by_label(THRESHOLD_PREFIX, model.costs.classes, thresholds)


def _with_interval(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _companions_in_words(result: StudyResult) -> str:
    """The companions' weights in the model. The largest comes first, since a narrow column shows only the start."""
    weights = result.members.weight.iloc[1:].sort_values(ascending=False)
    if not len(weights):
        return "no companions"
    shares = [f"{name} {weight:.0%}" for name, weight in weights.items() if weight]
    if not shares:
        return "no companion helped"
    return ", ".join(shares)[:LONGEST_VALUE]


def _model_mark(result: StudyResult) -> str:
    """A short text that tells this model from the study's others, such as "trial 7 3fa9c1".

    It changes when the model or its estimate does, which can happen while the chosen trial stays.
    """
    rule = result.model.rule
    stored_rule = None if rule is None else rule.to_json()
    figures = [vars(result.estimate), result.members.to_dict(), result.blended, stored_rule]
    # Training the same model again can change the last digits, so every float is rounded.
    rounded = json.loads(json.dumps(figures), parse_float=lambda number: f"{float(number):.6g}")
    return f"trial {result.number} {digest(rounded, 6)}"


def _description(result: StudyResult, model_mark: str) -> str:
    """The sentences that costopt puts in the parent run's description, in Markdown."""
    sentences = [f"Estimated cost per row on new data: **{result.estimate}**. Trial {result.number} was chosen."]
    blend = blend_of(result)
    if blend:
        sentences.append(f"The model is a blend of {as_markdown(blend)}.")
    sentences += [
        result.runners_up,
        result.by_strategy,
        str(result.gain),
        f"Trials: {result.trials_in_words}.",
        result.ending,
        f"The current model is the one whose name ends in “{model_mark}”.",
    ]
    return " ".join(sentence for sentence in sentences if sentence)
