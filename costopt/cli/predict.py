"""costopt predict."""

from pathlib import Path

import click
import pandas as pd

from costopt.cli.columns import ModelColumns, raise_problems, read_weights
from costopt.cli.cost_file import cost_cell
from costopt.cli.labels import respell
from costopt.cli.options import (
    DATA_FILE,
    NEW_FILE,
    dialect_options,
    json_option,
    model_options,
    name_and_value,
    refuse_to_overwrite,
)
from costopt.cli.writer import table_writer
from costopt.data.csv_file import Dialect
from costopt.data.files import open_table
from costopt.decisions.allocation import allocate
from costopt.model.explanation import values_as_text
from costopt.tracking.loading import load


@click.command()
@click.argument("model")
@click.argument("data", type=DATA_FILE)
@click.option("--out", type=NEW_FILE, help="A .csv, .tsv, .json or .parquet file. Standard output by default.")
@click.option("--keep", multiple=True, metavar="COL", help="A column to copy to the output, such as an id. Repeatable.")
@click.option("--expected-costs", is_flag=True, help="Also write what each action is expected to cost.")
@click.option("--reasons", type=click.IntRange(1, 100), metavar="N", help="Also write each row's N strongest reasons.")
@click.option(
    "--toward", metavar="LABEL", help="The class that reasons push towards. By default the costliest to miss."
)
@click.option("--capacity", multiple=True, metavar="ACTION=MOST", help="Such as review=10. Repeatable.")
@click.option("--per", metavar="COL", help="The capacity holds within each value of this column, such as the day.")
@click.option("--size", metavar="COL", help="The capacity counts this column, such as minutes, in place of rows.")
@json_option
@model_options
@dialect_options
def predict(
    model: str,
    data: Path,
    out: Path | None,
    keep: tuple[str, ...],
    expected_costs: bool,
    reasons: int | None,
    toward: str | None,
    capacity: tuple[str, ...],
    per: str | None,
    size: str | None,
    as_json: bool,
    trust: tuple[str, ...],
    uri: str | None,
    dialect: Dialect,
) -> None:
    """Write MODEL's decision and probabilities for each row of DATA. MODEL is a file or an MLflow model's URI."""
    refuse_to_overwrite(out, Path(model), data)
    if (per or size) and not capacity:
        raise click.UsageError("--per and --size need --capacity.")
    if toward and not reasons:
        raise click.UsageError("--toward needs --reasons.")
    loaded, named = load(model, trust, uri), [name for name in (per, size) if name]
    actions = loaded.costs.actions
    limits = {respell(name, actions): cost_cell(most, dialect) for name, most in map(name_and_value, capacity)}
    with open_table(data, dialect) as file, table_writer(out, as_json) as write:
        columns, waiting = ModelColumns(file, loaded), []
        raise_problems(columns.missing + file.lacks([*keep, *named], "named by --keep, --per or --size"))
        for X, others in columns.chunks(dict.fromkeys([*keep, *named])):
            try:
                prediction = loaded.decide(X)
            except ValueError as error:
                columns.note(error)
                continue
            table = prediction.to_frame(expected_costs)
            if reasons:
                table = table.join(
                    values_as_text(loaded.reasons(X, reasons, toward and respell(toward, loaded.costs.classes)))
                )
            table = (
                others[list(dict.fromkeys(keep))].rename(columns={name: f"{name}_given" for name in table}).join(table)
            )
            if limits:  # A capacity is shared among all the rows, so they must wait for the last.
                waiting.append((table, prediction.expected_costs(), others))
            else:
                write(table)
        columns.finish()
        if waiting:
            table, costs, others = (pd.concat(part) for part in zip(*waiting, strict=True))
            sizes = read_weights(file, others[size], "sizes") if size else None
            write(
                table.assign(
                    decision=loaded.actions_[allocate(costs.to_numpy(), actions, limits, others.get(per), sizes)]
                )
            )
