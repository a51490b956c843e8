"""A search, an evaluation or a comparison, as JSON or in words."""

import json
from typing import Any

import click
import pandas as pd

from costopt._base.wording import in_flags
from costopt.decisions.intervals import Estimate
from costopt.reporting.decided_rows import result_in, scored
from costopt.reporting.evaluation import Evaluation


def echo_json(document: dict[str, Any]) -> None:
    """Print a document as strict JSON, which has null in place of NaN and infinity."""
    lax_json = json.dumps(document, default=_as_plain_value)
    strict_document = json.loads(lax_json, parse_constant=lambda _: None)
    click.echo(json.dumps(strict_document, indent=1))


def _as_plain_value(value: Any) -> Any:
    """A NumPy scalar as Python's own, and anything else that JSON lacks as text."""
    if hasattr(value, "item"):
        return value.item()
    return str(value)


def comparison_in_words(table: pd.DataFrame) -> str:
    """What each entry of a comparison costs, and how it does against the first."""
    first_name = table.index[0]
    lines = []
    for name, row in table.iterrows():
        lines.append(f"{name}: cost per row {Estimate(row.cost, row.cost_low, row.cost_high)}")
        if row.get("missed_limits"):
            lines.append(f"  breaks {row['missed_limits']}")
        if name != first_name:
            difference = Estimate(row.difference, row.difference_low, row.difference_high)
            lines.append(f"  against {first_name}: {difference}, so {_verdict(difference)}")
    return "\n".join(lines)


def _verdict(difference: Estimate) -> str:
    if difference.high < 0:
        return "cheaper"
    if difference.low > 0:
        return "dearer"
    return "not clearly different"


def search_as_json(search: Any) -> dict[str, Any]:
    """What `costopt tune --json` prints of a fitted search."""
    evaluation = Evaluation(scored(search))
    result = result_in(search)
    over_time = {}
    if result.periods:
        over_time = {"periods": result.periods.table.to_dict("records"), "movement": result.periods.movement}
    return {
        "estimated_cost": vars(search.estimated_cost_),
        **over_time,
        "baseline": _baseline_as_json(evaluation),
        **_limits_as_json(evaluation),
        "thresholds": search.thresholds_,
        "gain": vars(search.gain_),
        "best_cost": search.best_cost_,
        "best_trial": search.best_trial_,
        "best_params": search.best_params_,
        "trials": result.trial_counts,
        "constraints": evaluation.constraints.to_dict("index"),
        "schema": search.schema_.to_dict("index"),
        "cautions": list(map(in_flags, result.cautions)),
        "study": search.study_.study_name,
        "run_id": search.run_id_,
        "model_uri": search.model_uri_,
    }


def _baseline_as_json(evaluation: Evaluation) -> dict[str, Any]:
    """The cheapest constant decision that keeps the limits, or the cheapest of all if none does."""
    return {"action": evaluation.permitted_action, "cost": evaluation.permitted_cost}


def _share_of_baseline_saved(evaluation: Evaluation) -> float | None:
    """The share of the baseline's cost that the model saves, or None if that cost is not positive."""
    if evaluation.permitted_cost > 0:
        return 1 - evaluation.cost / evaluation.permitted_cost
    return None


def _limits_as_json(evaluation: Evaluation) -> dict[str, Any]:
    """What the limits cost, and how to keep them by deciding at random. It is empty if there are no limits."""
    if evaluation.limit_cost is None:
        return {}
    random = None
    if evaluation.random_rates is not None:
        random = {"rates": evaluation.random_rates.to_dict(), "cost": evaluation.random_cost}
    return {"random": random, "limit_cost": vars(evaluation.limit_cost)}


def evaluation_as_json(evaluation: Evaluation) -> dict[str, Any]:
    """What `costopt evaluate --json` prints."""
    money_caught = evaluation.money_caught
    document = {
        "rows": evaluation.n_rows,
        "cost": evaluation.cost,
        "interval": evaluation.interval,
        "baseline": _baseline_as_json(evaluation),
        "savings": _share_of_baseline_saved(evaluation),
        "saving_per_row": vars(evaluation.permitted_saving.per_row),
        "cheapest_constant": {"action": evaluation.cheapest_action, "cost": evaluation.cheapest_saving.other_cost},
        **_limits_as_json(evaluation),
        "money_caught": None if money_caught is None else money_caught.to_dict(),
        "class_shares": evaluation.class_shares.to_dict("index"),
        "recall": evaluation.recall.to_dict(),
        "precision": evaluation.precision.to_dict(),
        "rate": evaluation.rate.to_dict(),
        "caught": evaluation.caught.to_dict(),
        "hit_rate": evaluation.hit_rate.to_dict(),
        "confusion": evaluation.confusion.to_dict("index"),
        "confusion_cost": evaluation.confusion_cost.to_dict("index"),
        "constraints": evaluation.constraints.to_dict("index"),
        "cautions": evaluation.rows.cautions,
        "bands": evaluation.bands().reset_index().to_dict("records"),
    }
    if evaluation.segments is not None:
        document["segments"] = _records(evaluation.segments, "segment")
    if evaluation.gaps is not None:
        document["gaps"] = _records(evaluation.gaps, "measure")
    return document


def _records(table: pd.DataFrame, index_name: str) -> list[dict[Any, Any]]:
    """The table's rows as dicts, each with its whole index under one name."""
    index = table.index.to_flat_index().rename(index_name)
    return table.set_axis(index).reset_index().to_dict("records")
