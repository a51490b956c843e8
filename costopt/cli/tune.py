"""costopt tune and costopt backtest."""

from pathlib import Path
from typing import Any

import click

from costopt._base.files import atomic_write
from costopt.cli import options
from costopt.cli.cluster import check_source, cluster_client, dask_option, open_folder
from costopt.cli.columns import naming_lines, raise_problems, respelt
from costopt.cli.options import check_study_flags, search_from, study_options
from costopt.cli.output import echo_json, kind_of_output, search_as_json, table_writer
from costopt.cli.training_data import read_file, read_folder, wanted_names
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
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
    flags, dialect = options.flags_like(flags, dialect)
    _check_flags(flags)
    check_study_flags(flags, data, flags["out"], flags["report"])
    check_source(data, flags["dask"], dialect)
    if flags["dask"]:
        with cluster_client(flags["dask"], flags["jobs"]) as client:
            rows, settings = read_folder(open_folder(data, dialect), flags)
            _run(rows, settings | {"client": client}, flags)
    else:
        with open_table(data, dialect, wanted_names(flags)) as file:
            rows, settings = read_file(file, flags)
        with naming_lines(file):
            _run(rows, settings, flags)


def _run(rows: dict[str, Any], settings: dict[str, Any], flags: dict[str, Any]) -> None:
    if_exists = "new" if flags["new"] else "resume"
    search = search_from(flags, study_name=flags["name"], storage=flags["storage"], if_exists=if_exists, **settings)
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
    if flags["register"]:
        check_registry_names(*_name_and_alias(flags["register"]))
    if flags["dask"] and (flags["companions"] or "metacost" in flags["strategy"]):
        raise click.UsageError("--dask cannot go with --companions or MetaCost, which need all rows in one process.")


def _name_and_alias(text: str) -> tuple[str, str | None]:
    name, _, alias = text.partition("@")
    return name, alias or None


def _write(search: Any, flags: dict[str, Any]) -> None:
    out, report, register = flags["out"], flags["report"], flags["register"]
    if out is not None:
        search.best_estimator_.save(out)
    if report is not None:
        search.report(report, by=list(flags["by"]) or None)
    registered = {"registered": search.register(*_name_and_alias(register))} if register else {}
    if flags["as_json"]:
        echo_json(search_as_json(search) | {"model": out, "report": report} | registered)
        return
    for what, where in ({"Model": out, "Report": report, "MLflow model": search.model_uri_} | registered).items():
        if where is not None:
            click.echo(f"{what[0].upper()}{what[1:]}: {where}")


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
    from costopt.estimators.backtest import backtest as run

    flags, dialect = options.flags_like(flags, dialect)
    plot, incumbent = flags["plot"], flags["incumbent"]
    if flags["time_order"] is None:
        raise click.UsageError("A backtest needs --time, the column that says when each row happened.")
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("--plot must end in .png, .svg or .pdf.")
    kind_of_output(flags["out"])
    check_study_flags(flags, data, flags["out"], plot)
    with open_table(data, dialect, wanted_names(flags)) as file:
        raise_problems(file.lacks([incumbent] if incumbent else [], "named by a flag"))
        rows, settings = read_file(file, flags | {"ignore": (*flags["ignore"], *filter(None, [incumbent]))})
        if incumbent:
            actions = bind(settings["costs"], rows["y"].unique().tolist()).actions
            rows["incumbent"] = respelt(file.read([incumbent], text=[incumbent])[incumbent], actions)
    periods = {"every": flags["every"], "start": flags["start"], "renew": flags["renew"] or "refit"}
    with naming_lines(file):
        table = run(search_from(flags, **settings), **rows, **periods)
    if not flags["as_json"]:
        costs, overall = costs_by_period(table)
        click.echo(f"Cost per row\n{costs.to_string(float_format=amount)}\n{overall}")
    for path in [flags["out"]] * bool(flags["out"]) + [None] * flags["as_json"]:
        with table_writer(path, as_json=path is None) as write:
            write(table)
    if plot is not None:
        from costopt.reporting.plots import drawing, search_plots

        with atomic_write(plot) as stream:
            stream.write(drawing.render(search_plots.backtest(table), plot.suffix[1:].lower()))
