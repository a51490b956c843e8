"""costopt monitor."""

import sys
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from costopt.api.cost_model import CostModel
from costopt.cli import options
from costopt.cli.columns import ModelColumns, names_of, naming_lines, raise_problems, require_amounts, respelt
from costopt.cli.output import echo_json
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile, open_table
from costopt.data.timeline import TimeColumn, covering_starts
from costopt.estimators.monitor import logged
from costopt.reporting.monitoring.feed import ACT
from costopt.reporting.monitoring.watch import Watch
from costopt.reporting.scored import time_column, time_of
from costopt.tracking.registry import load

_MOST_KNOWN = 200_000  # The outcomes that are kept, over all the periods.
_MOST_MOMENTS = 5_000  # Enough distinct ones to show which part of a date is the day.


@click.command()
@click.argument("model")
@click.argument("data", type=options.DATA_FILE)
@click.option("--target", metavar="COL", help="The outcomes, empty where unknown. By default the model's, if present.")
@click.option("--weights", metavar="COL", help="A column that says how much each row counts.")
@click.option("--time", metavar="COL", help="When each row happened. By default the model's own, if present.")
@click.option("--every", metavar="LENGTH", help="A period, such as M, W, 14D or a number.")
@click.option("--report", type=options.NEW_FILE, help="Where to write the HTML page.")
@click.option("--track", is_flag=True, help="Log the findings to MLflow.")
@options.json_option
@options.model_options
@options.dialect_options
def monitor(model: str, data: Path, report: Path | None, dialect: Dialect, **flags: Any) -> None:
    """Check the rows that MODEL has decided, and any outcomes. The exit code is 3 if the verdict is "act"."""
    options.refuse_to_overwrite(report, Path(model), data)
    loaded, weights = load(model, flags["trust"], flags["uri"]), flags["weights"]
    wanted = names_of(loaded, more=[flags["target"] or loaded.target_, weights, flags["time"]])
    with open_table(data, dialect, wanted) as file, naming_lines(file):
        target = flags["target"] or (loaded.target_ if loaded.target_ in file.names else None)
        weights = weights or loaded.__model_parts__().column_for("weights", file.names)
        time = time_of(loaded.__model_parts__(), file.names, flags["time"], flags["every"])
        columns, named = (
            ModelColumns(file, loaded, [weights] if weights else []),
            list(filter(None, (target, weights, time))),
        )
        raise_problems(
            columns.missing + file.lacks(named, "named by a flag") + file.gaps_in(set(named) & set(file.names))
        )
        column, starts = _periods(file, columns.model, time, flags["every"]) if time else (None, np.zeros(1))
        watch = Watch(columns.model.__model_parts__(), column, starts, _MOST_KNOWN)
        for X, others in columns.chunks(dict.fromkeys(named)):
            y = respelt(others[target].mask(others[target].isin(dialect.na)), loaded.costs.classes) if target else None
            own = require_amounts(file, others[weights], "weights") if weights else None
            watch.add(X, y, own, column.times(others) if column else None)
        raise_problems(file.problems)
    found = logged(watch.result(), flags["track"] and (flags["uri"] or True))
    if report is not None:
        found.report(report)
    tables = {"alerts": found.alerts.to_dict("records"), "periods": found.periods.reset_index().to_dict("records")}
    echo_json({"verdict": found.verdict, "summary": found.summary, **tables}) if flags["as_json"] else click.echo(found)
    sys.exit(3 if found.verdict == ACT else 0)


def _periods(file: TableFile, model: CostModel, time: str, every: Any) -> tuple[TimeColumn, Any]:
    """Two passes over that column alone: one for its format, and one for its ends."""
    moments = pd.DataFrame()
    for chunk in file.chunks([time]):
        moments = pd.concat([moments, chunk]).drop_duplicates()
        moments = moments.iloc[:: len(moments) // _MOST_MOMENTS + 1]
    column = time_column(model.__model_parts__(), moments, time)
    ends = np.array([(own.min(), own.max(), len(own)) for own in map(column.times, file.chunks([time]))])
    return column, covering_starts(column, ends[:, 0].min(), ends[:, 1].max(), ends[:, 2].sum(), every)
