"""costopt evaluate, compare and sensitivity: models judged on a labelled file."""

from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt._base.wording import significant
from costopt.api.cost_model import CostModel
from costopt.cli.options import NEW_FILE, labelled_file_options, refuse_to_overwrite
from costopt.cli.reading.cost_file import flag_numbers
from costopt.cli.reading.labelled_rows import open_labelled, read_labelled
from costopt.cli.reading.labels import respelt
from costopt.cli.reading.problems import raise_problems
from costopt.cli.writing.results import comparison_in_words, echo_json, evaluation_as_json
from costopt.cli.writing.tables import TABLE_SUFFIXES
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.decisions.intervals import amount, percent
from costopt.estimators import comparison
from costopt.reporting.break_even import Findings
from costopt.reporting.monitoring.dating import time_of
from costopt.reporting.segments import segment_name
from costopt.reporting.sensitivity import WhatIf
from costopt.tracking.registry import load


@click.command()
@click.argument("model")
@click.option("--by", multiple=True, metavar="COL", help="Also give the figures by this column. Several are crossed.")
@click.option("--report", type=NEW_FILE, help="Where to write the HTML report.")
@labelled_file_options
def evaluate(model: str, data: Path, by: tuple[str, ...], report: Path | None, dialect: Dialect, **flags: Any) -> None:
    """Show what MODEL's decisions cost on DATA, which it should not have been tuned on."""
    refuse_to_overwrite(report, Path(model), data)
    loaded = load(model, flags["trust"], flags["uri"])
    with open_labelled(data, dialect, flags, loaded, more=by) as file:
        time = None
        if report is not None:  # Only the report shows the cost over time.
            time = time_of(loaded.__model_parts__(), file.names, time=None)
        time_columns = [time] if time else []
        labelled = read_labelled(file, loaded, flags, [*by, *time_columns])
    # `labelled.model` is the loaded model, set to read this file's formats of numbers and dates.
    # `labelled.rows` has the keyword arguments X, y, sample_weight and groups.
    X_with_time = labelled.rows["X"].assign(**labelled.others[time_columns])
    rows = labelled.rows | {"X": X_with_time}
    segments = labelled.segments(by)

    evaluation = labelled.model.evaluate(**rows, by=segments)
    if report is not None:
        labelled.model.report(report, **rows, incumbent=labelled.incumbent, by=segments)
    against_incumbent = None
    if labelled.incumbent is not None:
        entries = {flags["incumbent"]: labelled.incumbent, model: labelled.model}
        against_incumbent = comparison.compare(entries, **rows)

    if flags["as_json"]:
        document = evaluation_as_json(evaluation)
        if against_incumbent is not None:
            document["comparison"] = against_incumbent.to_dict("index")
        echo_json(document)
    elif against_incumbent is not None:
        click.echo(f"{comparison_in_words(against_incumbent)}\n\n{evaluation}")
    else:
        click.echo(evaluation)


@click.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--by", multiple=True, metavar="COL", help="Compare within each value of this column.")
@labelled_file_options
def compare(models: tuple[str, ...], data: Path, by: tuple[str, ...], dialect: Dialect, **flags: Any) -> None:
    """Compare MODELS on DATA, row by row, with the --incumbent column or else with the first of them.

    In place of a model, name a file of decisions that `costopt predict` wrote for the same rows.
    """
    entry_names = set(models)
    if flags["incumbent"]:
        entry_names.add(flags["incumbent"])
    if len(entry_names) < 2:
        raise click.UsageError("Name two different models, or a model and an --incumbent column.")
    loaded = {name: load(name, flags["trust"], flags["uri"]) for name in models if not _is_table(Path(name))}
    if not loaded:
        raise click.UsageError("Name at least one model, whose costs the decisions are charged by.")
    first_name, first_model = next(iter(loaded.items()))
    if not flags["target"]:
        flags["target"] = first_model.target_
    with open_labelled(data, dialect, flags, *loaded.values(), more=by) as file:
        readings = {name: read_labelled(file, model, flags, by) for name, model in loaded.items()}
    labelled = readings[first_name]
    X = _joined_columns([reading.rows["X"] for reading in readings.values()])

    entries: dict[str, Any] = {}
    if labelled.incumbent is not None:
        entries[flags["incumbent"]] = labelled.incumbent
    for name in models:
        if name in readings:
            entries[name] = readings[name].model
        else:
            entries[name] = _decisions_in(Path(name), first_model)
    rows = labelled.rows | {"X": X}
    table = comparison.compare(entries, **rows, by=labelled.segments(by))

    if by:
        _echo_by_segment(table, list(entries), flags["as_json"])
    elif flags["as_json"]:
        echo_json(table.to_dict("index"))
    else:
        click.echo(comparison_in_words(table))


def _is_table(path: Path) -> bool:
    """Whether this names a file of decisions, and not a model. A .zip file is taken for a model."""
    suffix = path.suffix.lower()
    return path.is_file() and suffix in TABLE_SUFFIXES and suffix != ".zip"


def _joined_columns(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One X with the columns that any of the models read.

    Each model gives its unread features as empty columns, so of two with one name the fuller is kept. The order
    does not matter, since each table has its model's own names, even if the model was trained on an array.
    """
    joined = pd.concat(tables, axis=1)
    n_missing = joined.isna().sum().to_numpy()
    fullest_first = joined.iloc[:, n_missing.argsort(kind="stable")]
    return fullest_first.loc[:, ~fullest_first.columns.duplicated()]


def _decisions_in(path: Path, model: CostModel) -> Any:
    """The decisions in a file that `costopt predict` wrote, spelt as the model's actions."""
    with open_table(path, Dialect(), ["decision"]) as file:
        raise_problems(file.lacks(["decision"], "which costopt predict writes"))
        decisions = file.read(["decision"], text=["decision"])["decision"]
    return respelt(decisions, model.costs.actions).to_numpy()


def _echo_by_segment(table: pd.DataFrame, entry_names: list[str], as_json: bool) -> None:
    """Print a comparison that has a block of rows for each segment, with one row for each entry."""
    blocks = {}
    for start in range(0, len(table), len(entry_names)):
        segment = table.index[start][:-1]  # The index's last level is the entry's name.
        blocks[segment_name(segment)] = table[start : start + len(entry_names)].set_axis(entry_names)
    if as_json:
        echo_json({name: block.to_dict("index") for name, block in blocks.items()})
    else:
        click.echo("\n\n".join(f"{name}\n{comparison_in_words(block)}" for name, block in blocks.items()))


@click.command()
@click.argument("model")
@click.option(
    "--vary", multiple=True, metavar="NAME=VALUES", help="Such as lgd=0.4:0.5:0.6 or 'bad as good=0.5:2'. Repeatable."
)
@labelled_file_options
def sensitivity(model: str, data: Path, vary: tuple[str, ...], dialect: Dialect, **flags: Any) -> None:
    """Show what MODEL's decisions cost on DATA if its assumptions are wrong, and where it stops paying."""
    loaded = load(model, flags["trust"], flags["uri"])
    with open_labelled(data, dialect, flags, loaded) as file:
        values = flag_numbers("--vary", vary, ":", file.flag_dialect) if vary else None
        labelled = read_labelled(file, loaded, flags)
    what_if = WhatIf.of(labelled.model, **labelled.rows, incumbent=labelled.incumbent)
    table = what_if.table(what_if.values_to_try(values))
    findings = Findings(what_if, table)
    if flags["as_json"]:
        echo_json({"table": table.to_dict("records"), "findings": findings.sentences})
        return
    formats = {"value": lambda value: significant(value, 6), "changed": percent}
    click.echo(table.to_string(index=False, formatters=formats, float_format=amount, na_rep="-"))
    click.echo("\n" + "\n".join(findings.sentences))
