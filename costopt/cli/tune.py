"""costopt tune."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from costopt.cli.columns import cost_columns, in_dialect, raise_problems, read_weights, training_columns
from costopt.cli.cost_file import cost_cell, read_costs
from costopt.cli.labels import read_labels, require_known, respell
from costopt.cli.options import (
    DATA_FILE,
    EXISTING_FILE,
    NEW_FILE,
    dialect_options,
    json_option,
    name_and_value,
    refuse_to_overwrite,
)
from costopt.cli.results import echo_json, search_as_json
from costopt.data.columns import CategoryColumn, DateColumn, EmptyColumn
from costopt.data.csv_file import Dialect
from costopt.data.files import TableFile, open_table
from costopt.data.inference import Inference
from costopt.decisions.constraints import Constraint, MaxRate, MinPrecision, MinRecall
from costopt.decisions.costs import CostMatrix, bind
from costopt.decisions.labels import check_groups, factorize_labels


@click.command()
@click.argument("data", type=DATA_FILE)
@click.option("--target", required=True, metavar="COL", help="The column of labels.")
@click.option("--positive", metavar="LABEL", help="With two classes: the one to catch.")
@click.option("--fn", metavar="COST", help="The cost of missing a positive: a number, or a column's name.")
@click.option("--fp", metavar="COST", help="The cost of a false alarm: a number, or a column's name.")
@click.option("--costs", "cost_path", type=EXISTING_FILE, help="A cost matrix, as CSV with labels or as JSON.")
@click.option("--rows", type=click.Choice(["true", "predicted"]), help="What each row of the cost file stands for.")
@click.option("--ignore", multiple=True, metavar="COL", help="A column that is no feature. Repeatable.")
@click.option("--text", multiple=True, metavar="COL", help="A column of categories, however they look. Repeatable.")
@click.option(
    "--column-type", multiple=True, metavar="COL=TYPE", help="number, category, date or a date's format. Repeatable."
)
@click.option("--weights", metavar="COL", help="A column that says how much each row counts.")
@click.option("--groups", metavar="COL", help="A column, such as the customer, whose rows must share a fold.")
@click.option("--time-order", metavar="COL", help="A column of dates or numbers. Each fold then trains on the past.")
@click.option("--min-recall", multiple=True, metavar="LABEL[:ACTION,...]=SHARE", help="Such as bad=0.9. Repeatable.")
@click.option("--min-precision", multiple=True, metavar="LABEL=SHARE", help="Such as bad=0.5. Repeatable.")
@click.option("--max-rate", multiple=True, metavar="ACTION=SHARE", help="Such as review=0.1. Repeatable.")
@click.option(
    "--confidence", type=float, metavar="SHARE", help="Such as 0.95: how sure each constraint must be to hold."
)
@click.option(
    "--strategy", type=click.Choice(["threshold", "metacost"]), multiple=True, help="Give both to search both."
)
@click.option("--companions", is_flag=True, help="Blend the boosters with other kinds of model.")
@click.option("--trials", type=click.IntRange(min=1), default=50, show_default=True, help="The study's total.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), help="Seconds after which no trial starts.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Makes the study repeatable.")
@click.option("--name", metavar="STUDY", help="A named study resumes when run again.")
@click.option("--new", is_flag=True, help="Start afresh beside the study of that name.")
@click.option("--storage", metavar="URL", help="A database that workers share.")
@click.option("--jobs", type=int, help="The number of cores to use. All by default.")
@click.option("--no-tracking", is_flag=True, help="Log nothing to MLflow.")
@click.option("--register", metavar="NAME[@ALIAS]", help="Add the model to MLflow's registry under this name.")
@click.option("--out", type=NEW_FILE, help="Where to save the model.")
@click.option("--report", type=NEW_FILE, help="Where to write the HTML report.")
@json_option
@dialect_options
def tune(data: Path, target: str, out: Path | None, report: Path | None, dialect: Dialect, **flags: Any) -> None:
    """Find the model and thresholds that cost least on DATA: a CSV, Parquet or Excel file, or - for standard input."""
    from costopt.estimators.search_cv import CostSearchCV

    _check_flags(flags)
    for path in filter(None, (out, report)):
        refuse_to_overwrite(path, data, flags["cost_path"])
        _require_writable(path)
    with open_table(data, dialect) as file:
        rows, options = _read(file, target, flags)
    search = CostSearchCV(
        strategy=list(flags["strategy"]) if len(flags["strategy"]) > 1 else (flags["strategy"] or ["threshold"])[0],
        companions="auto" if flags["companions"] else None,
        n_trials=flags["trials"],
        timeout=flags["timeout"],
        study_name=flags["name"],
        storage=flags["storage"],
        if_exists="new" if flags["new"] else "resume",
        tracking=not flags["no_tracking"],
        n_jobs=flags["jobs"],
        random_state=flags["seed"],
        verbose=not flags["as_json"],
        **options,
    )
    is_finished = False
    try:
        search.fit(**rows)
        is_finished = True
    finally:
        # After Ctrl-C, the best model so far.
        if hasattr(search, "best_estimator_"):
            _write(search, out, report, flags["register"] if is_finished else None, flags["as_json"])


def _read(file: TableFile, target: str, flags: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `fit`, and the search's options that depend on the file. Its problems are raised together."""
    ignored = _names(flags["ignore"], file.names)
    stated = dict.fromkeys(_names(flags["text"], file.names), "category") | dict(
        map(name_and_value, flags["column_type"])
    )
    weights, groups, time = flags["weights"], flags["groups"], flags["time_order"]
    problems = file.lacks([target], "the target")
    problems += file.lacks([*ignored, *stated, *filter(None, (weights, groups, time))], "named by a flag")
    as_text = [target, *(name for name, kind in stated.items() if kind != "number")]
    table = file.read(file.names, text=as_text)
    problems = file.problems + problems

    def attempt(read: Any, *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except ValueError as error:
            problems.append(str(error))

    costs: Any = None
    y, priced = None, []
    if target in table and len(table):
        y, wrong_labels = read_labels(file, table[target])
        problems += wrong_labels
        costs = attempt(_costs, flags, y.unique().tolist(), file.dialect) if len(y) else None
    if costs is not None:
        problems += file.lacks(priced := cost_columns(costs), "named as a cost that is not a number")
    if target in priced:
        problems.append(f"The target {target!r} cannot also be a cost column: it is unknown when deciding.")
    unused = {*ignored, weights, groups}
    names = [name for name in table if name != target and (name not in unused or name in priced)]
    X, wrong_cells = training_columns(file, table[names], stated, priced)
    problems += wrong_cells
    rows = {
        "sample_weight": attempt(read_weights, file, table[weights]) if weights in table else None,
        "groups": attempt(_read_groups, file, table[groups]) if groups in table else None,
    }
    cv = attempt(_time_splits, file, table[time], stated.get(time), rows["groups"]) if time in table else 5
    raise_problems(problems)
    return rows | {"X": X, "y": y}, {
        "costs": costs,
        "ignore": [name for name in names if name in unused],
        "column_types": {name: kind for name, kind in stated.items() if name in names},
        "constraints": _constraints(flags, bind(costs, factorize_labels(y)[1])) or None,
        "cv": cv,
    }


def _constraints(flags: dict[str, Any], costs: CostMatrix) -> list[Constraint]:
    def shares(flag: str) -> list[tuple[str, Any]]:
        return [(name, cost_cell(share, Dialect())) for name, share in map(name_and_value, flags[flag])]

    def recall(name: str, share: Any) -> MinRecall:
        if respell(name, costs.classes) in costs.classes or ":" not in name:
            return MinRecall(respell(name, costs.classes), share)
        label, _, actions = name.rpartition(":")
        return MinRecall(
            respell(label, costs.classes), share, [respell(one, costs.actions) for one in actions.split(",")]
        )

    constraints: list[Any] = [
        *(recall(name, share) for name, share in shares("min_recall")),
        *(MinPrecision(respell(name, costs.classes), share) for name, share in shares("min_precision")),
        *(MaxRate(respell(name, costs.actions), share) for name, share in shares("max_rate")),
    ]
    if flags["confidence"] is not None and not constraints:
        raise click.UsageError("--confidence needs --min-recall, --min-precision or --max-rate.")
    return [replace(constraint, confidence=flags["confidence"]) for constraint in constraints]


def _require_filled(file: TableFile, column: pd.Series, missing: Any) -> None:
    if missing.any():
        raise ValueError(f"Every row needs its {column.name!r}, but {file.where(column.index[missing][0])} has none.")


def _read_groups(file: TableFile, column: pd.Series) -> Any:
    _require_filled(file, column, column.isna().to_numpy())
    return check_groups(column, len(column))


def _time_splits(file: TableFile, column: pd.Series, stated: str | None, groups: Any) -> Any:
    from costopt.data.splits import time_splits

    inference = Inference(column := in_dialect(file, column), str(column.name), stated)
    found = inference.decide()
    if isinstance(found, CategoryColumn | EmptyColumn):
        raise ValueError(f"--time-order needs dates or numbers, but {column.name!r} holds {column.tolist()[0]!r}.")
    if any("day and month" in doubt for doubt in inference.doubts):
        raise ValueError(inference.doubts[0])
    times = found.seconds(column) if isinstance(found, DateColumn) else found.encode(column)[0]
    _require_filled(file, column, np.isnan(times))
    return time_splits(times, groups)


def _check_flags(flags: dict[str, Any]) -> None:
    if flags["register"] and flags["no_tracking"]:
        raise click.UsageError("--register needs the model in MLflow, so it cannot go with --no-tracking.")
    given = {name for name in ("positive", "fn", "fp", "cost_path", "rows") if flags[name] is not None}
    if given not in ({"positive", "fn", "fp"}, {"cost_path", "rows"}):
        raise click.UsageError("State the costs with either --positive, --fn and --fp, or --costs and --rows.")


def _require_writable(path: Path) -> None:
    """Found out now, not after the study."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path} cannot be written, since {folder} is not a folder that you can write to.")


def _names(given: tuple[str, ...], columns: Any) -> list[str]:
    return [name.strip() for one in given for name in ([one] if one in columns else one.split(","))]


def _costs(flags: dict[str, Any], labels: list[Any], dialect: Dialect) -> CostMatrix:
    factorize_labels(labels, "The target")
    if flags["cost_path"] is not None:
        return read_costs(flags["cost_path"], flags["rows"], labels, dialect)
    positive = require_known(flags["positive"], labels, "--positive")
    return CostMatrix.binary(positive, fn=cost_cell(flags["fn"], dialect), fp=cost_cell(flags["fp"], dialect))


def _write(search: Any, out: Path | None, report: Path | None, register: str | None, as_json: bool) -> None:
    if out is not None:
        search.best_estimator_.save(out)
    if report is not None:
        search.report(report)
    name, _, alias = (register or "").partition("@")
    registered = search.register(name, alias or None) if register else None
    if as_json:
        echo_json(
            search_as_json(search) | {"model": out, "report": report} | ({"registered": registered} if register else {})
        )
        return
    for what, where in (
        ("Model", out),
        ("Report", report),
        ("MLflow model", search.model_uri_),
        ("Registered", registered),
    ):
        if where is not None:
            click.echo(f"{what}: {where}")
