"""costopt tune."""

import os
from pathlib import Path
from typing import Any

import click

from costopt.cli import options
from costopt.cli.io.cluster import check_source, cluster_client, dask_option, open_folder
from costopt.cli.io.results import echo_json, search_as_json
from costopt.cli.io.training_data import read_file, read_folder
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table


@click.command()
@click.argument("data", type=options.DATA_FILE_OR_FOLDER)
@click.option("--target", required=True, metavar="COL", help="The column of labels.")
@click.option("--positive", metavar="LABEL", help="With two classes: the one to catch.")
@click.option("--fn", metavar="COST", help="The cost of missing a positive: a number, or a column's name.")
@click.option("--fp", metavar="COST", help="The cost of a false alarm: a number, or a column's name.")
@click.option("--costs", "cost_path", type=options.EXISTING_FILE, help="A cost matrix, as CSV with labels or as JSON.")
@click.option("--rows", type=click.Choice(["true", "predicted"]), help="What each row of the cost file stands for.")
@click.option("--ignore", multiple=True, metavar="COL", help="A column that is no feature. Repeatable.")
@click.option("--text", multiple=True, metavar="COL", help="A column of categories, however they look. Repeatable.")
@click.option(
    "--column-type", multiple=True, metavar="COL=TYPE", help="number, category, date or a date's format. Repeatable."
)
@click.option("--weights", metavar="COL", help="A column that says how much each row counts.")
@click.option("--groups", metavar="COL", help="A column, such as the customer, whose rows must share a fold.")
@click.option("--time-order", "--time", metavar="COL", help="When each row happened. Folds then train on the past.")
@click.option("--label-delay", metavar="LENGTH", help="How long an outcome takes to be known, such as 90D.")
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
@click.option("--out", type=options.NEW_FILE, help="Where to save the model.")
@click.option("--report", type=options.NEW_FILE, help="Where to write the HTML report.")
@dask_option
@options.json_option
@options.dialect_options
def tune(data: Path, target: str, dialect: Dialect, **flags: Any) -> None:
    """Find the model and thresholds that cost least on DATA: a CSV, Parquet or Excel file, or - for standard input."""
    _check_flags(flags)
    check_source(data, flags["dask"], dialect)
    for path in filter(None, (flags["out"], flags["report"])):
        options.refuse_to_overwrite(path, data, flags["cost_path"])
        _require_writable(path)
    if flags["dask"]:
        with cluster_client(flags["dask"], flags["jobs"]) as client:
            rows, settings = read_folder(open_folder(data), target, flags)
            _run(rows, settings | {"client": client}, flags)
    else:
        with open_table(data, dialect) as file:
            rows, settings = read_file(file, target, flags)
        _run(rows, settings, flags)


def _run(rows: dict[str, Any], settings: dict[str, Any], flags: dict[str, Any]) -> None:
    from costopt.estimators.search_cv import CostSearchCV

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
        **settings,
    )
    try:
        search.fit(**rows)
    except BaseException:
        if hasattr(search, "best_estimator_"):  # After Ctrl-C, the best model so far.
            _write(search, flags | {"register": None})
        raise
    _write(search, flags)


def _check_flags(flags: dict[str, Any]) -> None:
    if flags["register"] and flags["no_tracking"]:
        raise click.UsageError("--register needs the model in MLflow, so it cannot go with --no-tracking.")
    if flags["dask"] and (flags["companions"] or "metacost" in flags["strategy"]):
        raise click.UsageError("--dask cannot go with --companions or MetaCost, which need all rows in one process.")
    given = {name for name in ("positive", "fn", "fp", "cost_path", "rows") if flags[name] is not None}
    if given not in ({"positive", "fn", "fp"}, {"cost_path", "rows"}):
        raise click.UsageError("State the costs with either --positive, --fn and --fp, or --costs and --rows.")


def _require_writable(path: Path) -> None:
    """Found out now, not after the study."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path} cannot be written, since {folder} is not a folder that you can write to.")


def _write(search: Any, flags: dict[str, Any]) -> None:
    out, report, register = flags["out"], flags["report"], flags["register"]
    if out is not None:
        search.best_estimator_.save(out)
    if report is not None:
        search.report(report)
    name, _, alias = (register or "").partition("@")
    registered = {"registered": search.register(name, alias or None)} if register else {}
    if flags["as_json"]:
        echo_json(search_as_json(search) | {"model": out, "report": report} | registered)
        return
    for what, where in ({"Model": out, "Report": report, "MLflow model": search.model_uri_} | registered).items():
        if where is not None:
            click.echo(f"{what[0].upper()}{what[1:]}: {where}")
