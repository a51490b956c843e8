"""costopt tune."""

from pathlib import Path
from typing import Any

import click

from costopt.cli import options
from costopt.cli.io.cluster import check_source, cluster_client, dask_option, open_folder
from costopt.cli.io.results import echo_json, search_as_json
from costopt.cli.io.training_data import read_file, read_folder
from costopt.cli.study_options import check_study_flags, search_from, study_options
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.tracking.models.registry_names import check_registry_names


@click.command()
@click.argument("data", type=options.DATA_FILE_OR_FOLDER)
@study_options
@click.option("--name", metavar="STUDY", help="A named study resumes when run again.")
@click.option("--new", is_flag=True, help="Start afresh beside the study of that name.")
@click.option("--storage", metavar="URL", help="A database that workers share.")
@click.option("--register", metavar="NAME[@ALIAS]", help="Add the model to MLflow's registry under this name.")
@click.option("--out", type=options.NEW_FILE, help="Where to save the model.")
@click.option("--report", type=options.NEW_FILE, help="Where to write the HTML report.")
@dask_option
@options.json_option
@options.dialect_options
def tune(data: Path, target: str, dialect: Dialect, **flags: Any) -> None:
    """Find the model and thresholds that cost least on DATA: a CSV, Parquet or Excel file, or - for standard input."""
    _check_flags(flags)
    check_study_flags(flags, data, flags["out"], flags["report"])
    check_source(data, flags["dask"], dialect)
    if flags["dask"]:
        with cluster_client(flags["dask"], flags["jobs"]) as client:
            rows, settings = read_folder(open_folder(data, dialect), target, flags)
            _run(rows, settings | {"client": client}, flags)
    else:
        with open_table(data, dialect) as file:
            rows, settings = read_file(file, target, flags)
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
        search.report(report)
    registered = {"registered": search.register(*_name_and_alias(register))} if register else {}
    if flags["as_json"]:
        echo_json(search_as_json(search) | {"model": out, "report": report} | registered)
        return
    for what, where in ({"Model": out, "Report": report, "MLflow model": search.model_uri_} | registered).items():
        if where is not None:
            click.echo(f"{what[0].upper()}{what[1:]}: {where}")
