"""What `costopt.monitor` found, as tables, in words and as a page.

Known outcomes are *judged* only where they are like those that are still unknown. `Settled` has those `rows`, and the
`blind_actions`, whose rows hardly ever get an outcome, as declined loans do not. `Totals` sums all the rows by period.
"""

import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from costopt._base.labels import listed
from costopt.decisions.intervals import Estimate, amount, cost_interval, percent
from costopt.model.parts import ModelParts
from costopt.reporting.evaluating.rivals import mix_without_model
from costopt.reporting.monitoring.alerts import ACT, LOOK, OK, Alert
from costopt.reporting.monitoring.dating import Dating
from costopt.reporting.monitoring.settling import Settled
from costopt.reporting.monitoring.tally import Totals
from costopt.reporting.savings import Saving

_FEWEST_TO_QUOTE = 30  # The cost of fewer outcomes says nothing, so the summary quotes an earlier period's.
_COSTS = ["cost", "cost_low", "cost_high", "estimate", "baseline_cost"]
_NO_RECORD = (
    "This model is from an earlier costopt, and has no record of its training. So only empty columns, limits and "
    "outcomes are checked. CostSearchCV.from_model makes one that has."
)
_NO_WEIGHTS = (
    "The model was fitted with weights, and these rows look as training's did without them. Pass their weights to have "
    "limits and outcomes judged."
)


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring:
    """The verdict, the alerts and each period's figures.

    `summary` says it in words, and `spans` has each period's first and last time.

    `current` are the alerts that the verdict rests on, and `earlier` the others, in time order.
    """

    model: ModelParts
    verdict: str
    summary: str
    alerts: pd.DataFrame
    periods: pd.DataFrame
    spans: list[str]
    current: pd.DataFrame
    earlier: pd.DataFrame

    @classmethod
    def of(
        cls,
        model: ModelParts,
        dating: Dating,
        totals: Totals,
        alerts: Sequence[Alert],
        outcomes: Settled,
        lacks_weights: bool,
    ) -> "Monitoring":
        """Put the alerts in order, make the tables and the summary, and take the verdict from the gravest current one.

        `lacks_weights` says that limits and outcomes were not judged, since the rows came without their weights.
        """
        alerts = sorted(alerts, key=lambda alert: (not alert.is_current, alert.level != ACT, -alert.harm))
        table = pd.DataFrame(
            {
                "period": dating.period_names[dating.periods_of([alert.last for alert in alerts])],
                "column": pd.Series([alert.column for alert in alerts], dtype=object),
                "kind": pd.Series([alert.kind for alert in alerts], dtype=object),
                "message": pd.Series([_dated_message(alert, dating) for alert in alerts], dtype=object),
                "level": pd.Series([alert.level for alert in alerts], dtype=object),
            }
        )
        n_current = sum(alert.is_current for alert in alerts)
        current = table[:n_current]
        in_time_order = np.argsort([alert.first for alert in alerts[n_current:]])
        earlier = table[n_current:].iloc[in_time_order]
        verdict = alerts[0].level if n_current else OK

        has_rows = totals.n_rows > 0
        firsts = np.where(has_rows, totals.first, dating.starts)
        lasts = np.where(has_rows, totals.last, dating.starts)
        spans = dating.in_words(firsts, lasts)
        periods = _periods(model, dating, totals, outcomes)
        sentences = [_opening(model, verdict, len(earlier)), *_of_outcomes(model, periods, spans, outcomes)]
        if lacks_weights:
            sentences.append(_NO_WEIGHTS)
        if model.profile is None:
            sentences.append(_NO_RECORD)
        return cls(model, verdict, " ".join(sentences), table, periods, spans, current, earlier)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page."""
        # Matplotlib is slow to import.
        from costopt.reporting.pages import columns_that_fit, page_from, write_page

        with_costs = self.periods.dropna(subset="cost")
        shown: Callable[[float], str] = amount
        if len(with_costs):
            # All the costs are rounded alike, as that of the period with the most outcomes is.
            shown = _cost_in(with_costs.iloc[with_costs.judged.argmax()]).shown
        subject = self.model.target if self.model.target else "a model"
        page = page_from(
            "monitor.html",
            title=f"Monitoring: {subject}",
            monitoring=self,
            has_costs=len(with_costs) > 0,
            picture=_picture_of(self.periods),
            shown=shown,
            actions_in_a_table=columns_that_fit(self.model.costs.actions),
        )
        write_page(page, path)

    def __repr__(self) -> str:
        formats: dict[str, Callable[[float], str]] = {}
        for name in self.periods.select_dtypes(float):
            formats[name] = percent if name.startswith("rate_") else amount
        filled_columns = self.periods.set_axis(self.spans).dropna(axis=1, how="all")
        table = filled_columns.to_string(formatters=formats, na_rep="-")
        findings = [f"- {message}" for message in self.current.message]
        return "\n".join([f"Verdict: {self.verdict}. {self.summary}", *findings, "", table])


def _picture_of(periods: pd.DataFrame) -> str | None:
    """The plot of the periods' costs, as SVG in base 64. A single period gets none."""
    from costopt.reporting.plots import drawing, search_plots  # Matplotlib is slow to import.

    if len(periods) <= 1:
        return None
    other_costs = {
        "no model": periods.baseline_cost,
        "expected (a hint)": periods.expected_cost,
        "estimate": periods.estimate,
    }
    canvas = search_plots.periods(periods.index.to_series(), periods[["cost", "cost_low", "cost_high"]], other_costs)
    return base64.b64encode(drawing.render(canvas, "svg")).decode()


def _dated_message(alert: Alert, dating: Dating) -> str:
    """The alert's message, with since when it has lasted, or when it was."""
    if not dating.has_times:
        return alert.message
    (span,) = dating.in_words([alert.first], [alert.last])
    if alert.is_current:
        return f"Since {span.split(' to ')[0]}: {alert.message}"
    return f"{span}, and now over: {alert.message}"


def _periods(model: ModelParts, dating: Dating, totals: Totals, outcomes: Settled) -> pd.DataFrame:
    """The table of periods: rows, rates of actions, and the cost of the outcomes that can be judged."""
    period_weights = np.where(totals.n_rows > 0, totals.by_action.sum(axis=1), np.nan)
    table = pd.DataFrame({"rows": totals.n_rows}, dating.period_names)
    for position, action in enumerate(model.costs.actions):
        table[f"rate_{action}"] = totals.by_action[:, position] / period_weights
    table["expected_cost"] = totals.expected_cost / period_weights
    table["outcomes"] = totals.n_outcomes

    periods_of_known = dating.periods_of(outcomes.rows.times)
    table["judged"] = np.bincount(periods_of_known, minlength=len(table))
    costs = np.full((len(table), len(_COSTS)), np.nan)
    for period, members in pd.Series(periods_of_known).groupby(periods_of_known).indices.items():
        sample = outcomes.rows.sample.rows(members)
        decisions = outcomes.rows.decisions[members]
        cost = cost_interval(sample, decisions)
        # The estimate and the baseline are for all rows, so they say nothing beside the cost of some actions alone.
        estimate = np.nan
        baseline = np.nan
        if not outcomes.blind_actions:
            baseline = Saving.over_mix(sample, decisions, mix_without_model(model, sample)).other_cost
            if model.profile is not None and model.profile.estimate is not None:
                estimate = model.profile.estimate.value
        costs[period] = cost.value, cost.low, cost.high, estimate, baseline
    table[_COSTS] = costs
    return table


def _cost_in(period: pd.Series) -> Estimate:
    """The cost and its interval in one row of the table of periods."""
    return Estimate(period.cost, period.cost_low, period.cost_high)


def _opening(model: ModelParts, verdict: str, n_earlier: int) -> str:
    """The summary's first sentence."""
    if verdict == ACT:
        return "Something needs mending."
    if verdict == LOOK:
        return "Something has changed that is worth a look."
    if n_earlier:
        return "The latest rows show no fault, though earlier ones did."
    if model.profile is not None and model.profile.spreads:
        return "The input looks as it did in training."
    return "No fault was found."


def _of_outcomes(model: ModelParts, periods: pd.DataFrame, spans: list[str], outcomes: Settled) -> list[str]:
    """The summary's sentences on what the outcomes show, and on what they cannot."""
    sentences = []
    if periods.judged.any():
        enough = min(_FEWEST_TO_QUOTE, periods.judged.max())
        position = np.flatnonzero(periods.judged >= enough)[-1]
        latest = periods.iloc[position]
        cost = _cost_in(latest)
        others = {"estimated": latest.estimate, "with no model": latest.baseline_cost}
        against = ", and ".join(f"{cost.shown(value)} {what}" for what, value in others.items() if not np.isnan(value))
        sentence = f"By {int(latest.judged):,} outcomes of {spans[position]}, a row cost {cost}"
        if against:
            sentence += f", against {against}"
        sentences.append(f"{sentence}.")
    else:
        sentences.append("Only outcomes can show whether the model is still right.")
    if outcomes.blind_actions:
        actions = listed([model.costs.actions[position] for position in outcomes.blind_actions])
        sentences.append(f"Rows that got {actions} have no outcomes, so those decisions cannot be judged.")
    if periods.outcomes.iloc[-1] and not periods.judged.iloc[-1]:
        sentences.append("The latest outcomes are not judged yet, since their rows are unlike those that still wait.")
    return sentences
