"""A backtest's table, summed over its periods."""

import numpy as np
import pandas as pd

RENEWALS = ("never", "recalibrate", "refit", "search")
OTHERS = {"baseline_cost": "no model", "incumbent_cost": "today's decisions"}


def mean_costs(table: pd.DataFrame) -> dict[str, float]:
    """Per row over all the periods: by way of renewing, and then by the name of each other column of costs."""

    def overall(lines: pd.DataFrame, column: str) -> float:
        return float(np.average(lines[column], weights=lines.get("weight", lines.rows)))

    by_renew = {renew: overall(lines, "cost") for renew, lines in table.groupby("renew", sort=False)}
    return by_renew | {column: overall(table, column) for column in OTHERS if column in table}
