"""costopt monitor."""

import sys
from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt.api.cost_model import CostModel
from costopt.cli import options
from costopt.cli.reading.labels import respelt
from costopt.cli.reading.model_columns import ModelColumns, names_of
from costopt.cli.reading.problems import naming_lines, raise_problems, require_amounts
from costopt.cli.writing.results import echo_json
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile, open_table
from costopt.estimators.monitor import logged
from costopt.reporting.monitoring.alerts import ACT
from costopt.reporting.monitoring.dating import Dating, time_column, time_of
from costopt.reporting.monitoring.watch import Watch
from costopt.tracking.registry import load

_EXIT_TO_ACT = 3
_MOST_OUTCOMES = 200_000  # The outcomes that are kept, over all the periods.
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
    watch = _watched(load(model, flags["trust"], flags["uri"]), data, dialect, flags)
    tracking = flags["track"]
    if flags["track"] and flags["uri"]:
        tracking = flags["uri"]
    monitoring = logged(watch.result(), tracking)
    if report is not None:
        monitoring.report(report)
    if flags["as_json"]:
        alerts = monitoring.alerts.to_dict("records")
        periods = monitoring.periods.reset_index().to_dict("records")
        echo_json({"verdict": monitoring.verdict, "summary": monitoring.summary, "alerts": alerts, "periods": periods})
    else:
        click.echo(monitoring)
    if monitoring.verdict == ACT:
        sys.exit(_EXIT_TO_ACT)


def _watched(model: CostModel, data: Path, dialect: Dialect, flags: dict[str, Any]) -> Watch:
    """Read the file in parts, and hand each to a watch."""
    parts = model.__model_parts__()
    wanted = names_of(model, more=[flags["target"] or model.target_, flags["weights"], flags["time"]])
    with open_table(data, dialect, wanted) as file, naming_lines(file):
        target = flags["target"]
        if target is None and model.target_ in file.names:
            target = model.target_
        weights = flags["weights"] or parts.column_for("weights", file.names)
        time = time_of(parts, file.names, flags["time"], flags["every"])
        named = list(dict.fromkeys(name for name in (target, weights, time) if name))
        columns = ModelColumns(file, model, [weights] if weights else [])
        problems = file.lacks(named, "named by a flag") + file.gaps_in(set(named) & set(file.names))
        # A column that is absent is an alert. If all are, this is another file.
        absent = [name for name in parts.needed if name not in columns.sources]
        if len(absent) == len(parts.needed):
            problems += columns.missing
        else:
            problems += columns.gaps
        raise_problems(problems)

        dating = Dating.without_time()
        if time:
            dating = _dating(file, columns.model, time, flags["every"])
        watch = Watch(columns.model.__model_parts__(), dating, _MOST_OUTCOMES)
        for X, others in columns.chunks(named):
            y = sample_weight = None
            if target:
                y = respelt(others[target].mask(others[target].isin(dialect.na)), model.costs.classes)
            if weights:
                sample_weight = require_amounts(file, others[weights], "weights")
            watch.add(X.drop(columns=absent, errors="ignore"), y, sample_weight)
        raise_problems(file.problems)
    return watch


def _dating(file: TableFile, model: CostModel, time: str, every: Any) -> Dating:
    """Each row's time. It takes two passes over that column alone: one for its format, and one for its times."""
    moments = pd.DataFrame()
    for chunk in file.chunks([time]):
        moments = pd.concat([moments, chunk]).drop_duplicates()
        moments = moments.iloc[:: len(moments) // _MOST_MOMENTS + 1]
    column = time_column(model.__model_parts__(), moments, time)
    return Dating.of(column, (chunk[time] for chunk in file.chunks([time])), every)
