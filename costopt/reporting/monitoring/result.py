"""What `costopt.monitor` found, as tables, in words and as a page."""

import base64
import os
from dataclasses import dataclass

import pandas as pd

from costopt.decisions.intervals import Estimate, amount, percent
from costopt.model.parts import ModelParts

_MOST_EARLIER = 20  # The alerts of earlier periods that the page lists.


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring:
    """`summary` says it in words, and `spans` has each period's first and last time."""

    model: ModelParts
    verdict: str
    summary: str
    alerts: pd.DataFrame
    periods: pd.DataFrame
    spans: list[str]
    current: pd.DataFrame  # The alerts that the verdict rests on.

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page."""
        from costopt.reporting.pages import page_from, write_page  # Matplotlib is slow to import.
        from costopt.reporting.plots import drawing, search_plots

        table, picture = self.periods, None
        known, estimate = table.dropna(subset="cost"), self.model.profile and self.model.profile.estimate
        if len(table) > 1:
            lines = {
                "no model": table.baseline_cost,
                "expected (a hint)": table.expected_cost,
                "estimate": table.estimate,
            }
            canvas = search_plots.periods(table.index.to_series(), table[["cost", "cost_low", "cost_high"]], lines)
            picture = base64.b64encode(drawing.render(canvas, "svg")).decode()
        scale = Estimate(*known[["cost", "cost_low", "cost_high"]].iloc[-1]) if len(known) else estimate
        context = {
            "found": self,
            "has_costs": len(known),
            "picture": picture,
            "shown": scale.shown if scale else amount,
        }
        context |= {"spans": dict(zip(table.index, self.spans, strict=True))}
        earlier = self.alerts.drop(self.current.index).head(_MOST_EARLIER)
        write_page(
            page_from(
                "monitor.html", title=f"Monitoring: {self.model.target or 'a model'}", earlier=earlier, **context
            ),
            path,
        )

    def __repr__(self) -> str:
        formats = {name: percent if name.startswith("rate_") else amount for name in self.periods.select_dtypes(float)}
        table = self.periods.set_axis(self.spans).dropna(axis=1, how="all").to_string(formatters=formats, na_rep="-")
        return "\n".join(
            [f"Verdict: {self.verdict}. {self.summary}", *(f"- {one}" for one in self.current.message), "", table]
        )
