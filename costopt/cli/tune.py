"""costopt tune and costopt backtest."""

from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt._base.files import atomic_write
from costopt.cli import options
from costopt.cli.cluster import check_source, cluster_client, dask_option, open_folder
from costopt.cli.reading.labels import respelt
from costopt.cli.reading.problems import naming_lines, raise_problems
from costopt.cli.study.flags import check_study_flags, flags_like, search_from, study_options
from costopt.cli.study.training_data import StudyInput, read_file, read_folder, wanted_names
from costopt.cli.writing.results import echo_json, search_as_json
from costopt.cli.writing.tables import kind_of_output, table_writer
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile, open_table
from costopt.decisions.costs.matrix import bind
from costopt.decisions.intervals import amount
from costopt.reporting.savings import RENEWALS, costs_by_period
from costopt.tracking.registry import check_registry_names


@click.command()
@click.argument("data", type=options.DATA_FILE_OR_FOLDER)
@study_options
@click.option("--name", metavar="STUDY", help="A named study resumes when run again.")
@click.option("--new", is_flag=True, help="Start afresh beside the study of that name.")
@click.option("--storage", metavar="URL", help="A database that workers share.")
@click.option("--register", metavar="NAME[@ALIAS]", help="Add the model to MLflow's registry under this name.")
@click.option("--out", type=options.NEW_FILE, help="Where to save the model.")
@click.option("--report", type=options.NEW_FILE, help="Where to write the HTML report.")
@click.option("--by", multiple=True, metavar="COL", help="The report gives its figures by this column too.")
@dask_option
@options.json_option
@options.dialect_options
def tune(data: Path, dialect: Dialect, **flags: Any) -> None:
    """Find the model and thresholds that cost least on DATA: a CSV, Parquet or Excel file, or - for standard input."""
    flags, dialect = flags_like(flags, dialect)  # The model that --like names fills in what the user left out.
    _check_flags(flags)
    check_study_flags(flags, data, flags["out"], flags["report"])
    check_source(data, flags["dask"], dialect)
    if flags["dask"]:
        with cluster_client(flags["dask"], flags["jobs"]) as client:
            _run(read_folder(open_folder(data, dialect), flags), flags, client=client)
    else:
        with open_table(data, dialect, wanted_names(flags)) as file:
            study_input = read_file(file, flags)
        with naming_lines(file):
            _run(study_input, flags)


def _run(study_input: StudyInput, flags: dict[str, Any], **more_options: Any) -> None:
    """Run the study, and write its results."""
    search = search_from(
        flags,
        study_name=flags["name"],
        storage=flags["storage"],
        if_exists="new" if flags["new"] else "resume",
        **study_input.options,
        **more_options,
    )
    try:
        search.fit(**study_input.rows)
    except BaseException:
        # A search that was cut short, as by Ctrl-C, may hold its best model so far. That is saved, but not registered.
        if hasattr(search, "best_estimator_"):
            _write_results(search, flags | {"register": None})
        raise
    _write_results(search, flags)


def _check_flags(flags: dict[str, Any]) -> None:
    """Refuse flags of `tune` that cannot go together."""
    if flags["by"] and flags["report"] is None:
        raise click.UsageError("--by adds figures to the report, so it needs --report.")
    if flags["register"] and flags["no_tracking"]:
        raise click.UsageError("--register needs the model in MLflow, so it cannot go with --no-tracking.")
    if flags["register"]:
        check_registry_names(*_name_and_alias(flags["register"]))
    if flags["dask"] and (flags["companions"] or "metacost" in flags["strategy"]):
        raise click.UsageError("--dask cannot go with --companions or MetaCost, which need all rows in one process.")


def _name_and_alias(text: str) -> tuple[str, str | None]:
    """The two parts of NAME@ALIAS, with None if there is no alias."""
    name, _, alias = text.partition("@")
    if not alias:
        return name, None
    return name, alias


def _write_results(search: Any, flags: dict[str, Any]) -> None:
    """Save, report and register the model as the flags ask, and say where each went."""
    if flags["out"] is not None:
        search.best_estimator_.save(flags["out"])
    if flags["report"] is not None:
        by = list(flags["by"]) if flags["by"] else None
        search.report(flags["report"], by=by)
    registered = None
    if flags["register"]:
        registered = search.register(*_name_and_alias(flags["register"]))

    if flags["as_json"]:
        document = search_as_json(search) | {"model": flags["out"], "report": flags["report"]}
        if registered is not None:
            document["registered"] = registered
        echo_json(document)
        return
    places = {
        "Model": flags["out"],
        "Report": flags["report"],
        "MLflow model": search.model_uri_,
        "Registered": registered,
    }
    for title, place in places.items():
        if place is not None:
            click.echo(f"{title}: {place}")


@click.command()
@click.argument("data", type=options.DATA_FILE)
@study_options
@click.option("--every", metavar="LENGTH", help="A period, such as M, W, 14D or a number. By default there are six.")
@click.option("--start", metavar="MOMENT", help="The first to decide, such as 2025-07-01. By default half-way.")
@click.option("--renew", type=click.Choice(RENEWALS), multiple=True, help="Repeatable. By default refit.")
@click.option("--incumbent", metavar="COL", help="A column of today's decisions, to compare with.")
@click.option("--out", type=options.NEW_FILE, help="Where to write the table.")
@click.option("--plot", type=options.NEW_FILE, help="Where to write the picture, as .png, .svg or .pdf.")
@options.json_option
@options.dialect_options
def backtest(data: Path, dialect: Dialect, **flags: Any) -> None:
    """What the model would have cost on DATA period by period, and whether renewing it pays. It needs --time."""
    from costopt.estimators.backtest import backtest as run_backtest

    flags, dialect = flags_like(flags, dialect)  # The model that --like names fills in what the user left out.
    if flags["time_order"] is None:
        raise click.UsageError("A backtest needs --time, the column that says when each row happened.")
    if flags["plot"] is not None and flags["plot"].suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("--plot must end in .png, .svg or .pdf.")
    kind_of_output(flags["out"])  # It refuses a kind of file that cannot be written.
    check_study_flags(flags, data, flags["out"], flags["plot"])

    with open_table(data, dialect, wanted_names(flags)) as file:
        study_input = _read_with_incumbent(file, flags)
    renew = flags["renew"] if flags["renew"] else "refit"
    with naming_lines(file):
        search = search_from(flags, **study_input.options)
        table = run_backtest(search, **study_input.rows, every=flags["every"], start=flags["start"], renew=renew)
    _write_backtest(table, flags)


def _read_with_incumbent(file: TableFile, flags: dict[str, Any]) -> StudyInput:
    """A backtest's input. Any column of today's decisions is read beside the labels, and is no feature."""
    name = flags["incumbent"]
    if not name:
        return read_file(file, flags)
    raise_problems(file.lacks([name], "named by a flag"))
    rows, search_options = read_file(file, flags | {"ignore": (*flags["ignore"], name)})
    actions = bind(search_options["costs"], rows["y"].unique().tolist()).actions
    incumbent = respelt(file.read([name], text=[name])[name], actions)
    return StudyInput(rows | {"incumbent": incumbent}, search_options)


def _write_backtest(table: pd.DataFrame, flags: dict[str, Any]) -> None:
    """Print a backtest's table, and write it and its picture where the flags ask."""
    if not flags["as_json"]:
        costs, overall = costs_by_period(table)
        click.echo(f"Cost per row\n{costs.to_string(float_format=amount)}\n{overall}")
    if flags["out"]:
        with table_writer(flags["out"]) as write:
            write(table)
    if flags["as_json"]:
        with table_writer(None, as_json=True) as write:
            write(table)
    if flags["plot"] is not None:
        from costopt.reporting.plots import drawing, search_plots  # Matplotlib is slow to import.

        image_format = flags["plot"].suffix.removeprefix(".").lower()
        with atomic_write(flags["plot"]) as stream:
            stream.write(drawing.render(search_plots.backtest(table), image_format))
