"""Results in words, or as JSON for --json."""

import json
from typing import Any

import click
import pandas as pd

from costopt._base.advice import in_flags
from costopt.decisions.intervals import Estimate
from costopt.reporting.evaluation import Evaluation, summarise
from costopt.reporting.scored import result_in, scored


def echo_json(document: dict[str, Any]) -> None:
    written = json.dumps(document, default=lambda value: value.item() if hasattr(value, "item") else str(value))
    click.echo(json.dumps(json.loads(written, parse_constant=lambda _: None), indent=1))  # JSON has no NaN.


def comparison_in_words(table: pd.DataFrame) -> str:
    lines, first = [], table.index[0]
    for name, row in table.iterrows():
        lines.append(f"{name}: cost per row {Estimate(row.cost, row.cost_low, row.cost_high)}")
        if name != first:
            difference = Estimate(row.difference, row.difference_low, row.difference_high)
            verdict = "cheaper" if difference.high < 0 else "dearer" if difference.low > 0 else "not clearly different"
            lines.append(f"  against {first}: {difference}, so {verdict}")
    return "\n".join(lines)


def search_as_json(search: Any) -> dict[str, Any]:
    from costopt.reporting.summary import trial_counts  # It imports Optuna, which predict does not need.

    evaluation, periods = summarise(scored(search)), result_in(search).periods
    return {
        "estimated_cost": vars(search.estimated_cost_),
        **({"periods": periods.table.to_dict("records"), "movement": periods.movement} if periods else {}),
        "baseline": {"action": evaluation.permitted_action, "cost": evaluation.permitted_cost},
        **_limits_as_json(evaluation),
        "thresholds": search.thresholds_,
        "best_cost": search.best_cost_,
        "best_trial": search.best_trial_,
        "best_params": search.best_params_,
        "trials": trial_counts(result_in(search)),
        "constraints": evaluation.constraints.to_dict("index"),
        "schema": search.schema_.to_dict("index"),
        "cautions": list(map(in_flags, result_in(search).cautions)),
        "study": search.study_.study_name,
        "run_id": search.run_id_,
        "model_uri": search.model_uri_,
    }


def _limits_as_json(evaluation: Evaluation) -> dict[str, Any]:
    rates, limit_cost = evaluation.random_rates, evaluation.limit_cost
    random = None if rates is None else {"rates": rates.to_dict(), "cost": evaluation.random_cost}
    return {} if limit_cost is None else {"random": random, "limit_cost": vars(limit_cost)}


def evaluation_as_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "rows": evaluation.n_rows,
        "cost": evaluation.cost,
        "interval": evaluation.interval,
        "baseline": {"action": evaluation.baseline_action, "cost": evaluation.baseline_cost},
        "savings": evaluation.savings,
        "saving_per_row": vars(evaluation.saving.per_row),
        "cheapest_constant": {"action": evaluation.cheapest_action, "cost": evaluation.cheapest_saving.other_cost},
        **_limits_as_json(evaluation),
        "money_caught": None if evaluation.money_caught is None else evaluation.money_caught.to_dict(),
        "class_shares": evaluation.class_shares.to_dict("index"),
        **{name: getattr(evaluation, name).to_dict() for name in ("recall", "precision", "rate", "caught", "hit_rate")},
        **{name: getattr(evaluation, name).to_dict("index") for name in ("confusion", "confusion_cost", "constraints")},
        "cautions": evaluation.rows.cautions,
        "bands": evaluation.bands().reset_index().to_dict("records"),
        **{
            name: table.set_axis(table.index.to_flat_index().rename(key)).reset_index().to_dict("records")
            for name, key, table in (("segments", "segment", evaluation.segments), ("gaps", "measure", evaluation.gaps))
            if table is not None
        },
    }
