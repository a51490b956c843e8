"""costopt monitor."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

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

_EXIT_TO_ACT = 3  # click exits with 1 on an error, and with 2 on a wrong flag.
_MOST_OUTCOMES = 200_000  # No more outcomes are kept over all the periods, so memory does not grow with the file.
_MOST_MOMENTS = 5_000  # So many distinct dates are enough to show which of their parts is the day.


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
    loaded = load(model, flags["trust"], flags["uri"])
    watch = _watch_of_file(loaded, data, dialect, flags)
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


class _NamedColumns(NamedTuple):
    """The file's columns of outcomes, weights and times. Each is None if there is none."""

    target: str | None
    weights: str | None
    time: str | None

    @classmethod
    def of(cls, model: CostModel, file: TableFile, flags: dict[str, Any]) -> "_NamedColumns":
        """The columns that the flags name, or else those that the model was tuned with, where the file has them."""
        parts = model.__model_parts__()
        target = flags["target"]
        if target is None and model.target_ in file.names:
            target = model.target_
        weights = flags["weights"]
        if not weights:
            weights = parts.column_for("weights", file.names)
        time = time_of(parts, file.names, flags["time"], flags["every"])
        return cls(target, weights, time)

    @property
    def names(self) -> list[str]:
        """The names of those that there are, each once."""
        return list(dict.fromkeys(name for name in self if name))


def _watch_of_file(model: CostModel, data: Path, dialect: Dialect, flags: dict[str, Any]) -> Watch:
    """A `Watch`, which gathers what the monitor judges, after it has been given all the file's rows in chunks."""
    likely_target = flags["target"] if flags["target"] else model.target_
    wanted = names_of(model, more=[likely_target, flags["weights"], flags["time"]])
    with open_table(data, dialect, wanted) as file, naming_lines(file):
        named = _NamedColumns.of(model, file, flags)
        amount_columns = [named.weights] if named.weights else []
        columns = ModelColumns(file, model, amount_columns)
        needed = model.__model_parts__().needed
        absent = [name for name in needed if name not in columns.sources]
        _check_columns(file, named, columns, are_all_absent=len(absent) == len(needed))

        dating = Dating.without_time()
        if named.time:
            dating = _dating(file, columns.model, named.time, flags["every"])
        watch = Watch(columns.model.__model_parts__(), dating, _MOST_OUTCOMES)
        for X, others in columns.chunks(named.names):
            y = None
            if named.target:
                outcomes = others[named.target]
                y = respelt(outcomes.mask(outcomes.isin(dialect.na)), model.costs.classes)
            sample_weight = None
            if named.weights:
                sample_weight = require_amounts(file, others[named.weights], "weights")
            watch.add(X.drop(columns=absent, errors="ignore"), y, sample_weight)
        raise_problems(file.problems)
    return watch


def _check_columns(file: TableFile, named: _NamedColumns, columns: ModelColumns, are_all_absent: bool) -> None:
    """Refuse a file that lacks a column which a flag names, or every column that the model needs.

    If it lacks only some of the model's, that is for the monitor to report as an alert.
    """
    problems = file.lacks(named.names, "named by a flag")
    problems += file.gaps_in(set(named.names) & set(file.names))
    if are_all_absent:
        problems += columns.missing
    else:
        problems += columns.gaps
    raise_problems(problems)


def _dating(file: TableFile, model: CostModel, time: str, every: Any) -> Dating:
    """Each row's time, from the column `time`, and the start of each period of the length `every`.

    That column alone is read twice. The first pass keeps a few thousand distinct cells, which show its format.
    """
    moments = pd.DataFrame()
    for chunk in file.chunks([time]):
        moments = pd.concat([moments, chunk]).drop_duplicates()
        step = len(moments) // _MOST_MOMENTS + 1
        moments = moments.iloc[::step]
    column = time_column(model.__model_parts__(), moments, time)
    return Dating.of(column, (chunk[time] for chunk in file.chunks([time])), every)
