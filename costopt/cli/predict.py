"""costopt predict and costopt evaluate."""

from pathlib import Path

import click
import pandas as pd

from costopt.cli.columns import ModelColumns, raise_problems, read_weights
from costopt.cli.cost_file import cost_cell
from costopt.cli.labels import read_labels, respell
from costopt.cli.options import (
    DATA_FILE,
    NEW_FILE,
    dialect_options,
    json_option,
    model_options,
    name_and_value,
    refuse_to_overwrite,
)
from costopt.cli.results import echo_json, evaluation_as_json
from costopt.cli.writer import table_writer
from costopt.data.csv_file import Dialect
from costopt.data.files import open_table
from costopt.decisions.allocation import allocate
from costopt.reporting import evaluation
from costopt.tracking.loading import load


@click.command()
@click.argument("model")
@click.argument("data", type=DATA_FILE)
@click.option("--out", type=NEW_FILE, help="A .csv, .tsv, .json or .parquet file. Standard output by default.")
@click.option("--keep", multiple=True, metavar="COL", help="A column to copy to the output, such as an id. Repeatable.")
@click.option("--expected-costs", is_flag=True, help="Also write what each action is expected to cost.")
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


@click.command()
@click.argument("model")
@click.argument("data", type=DATA_FILE)
@click.option("--target", metavar="COL", help="The column of labels. By default the one that the model was tuned on.")
@click.option("--weights", metavar="COL", help="A column that says how much each row counts.")
@click.option("--groups", metavar="COL", help="A column whose equal values mark rows that belong together.")
@json_option
@model_options
@dialect_options
def evaluate(
    model: str,
    data: Path,
    target: str | None,
    weights: str | None,
    groups: str | None,
    as_json: bool,
    trust: tuple[str, ...],
    uri: str | None,
    dialect: Dialect,
) -> None:
    """Show what MODEL's decisions cost on DATA, which it should not have been tuned on."""
    loaded = load(model, trust, uri)
    if (target := target or loaded.target_) is None:
        raise click.UsageError("The model does not know its target's name. Name the column of labels with --target.")
    with open_table(data, dialect) as file:
        columns, named = ModelColumns(file, loaded), [name for name in (weights, groups) if name]
        raise_problems(file.lacks([target], "the target") + columns.missing + file.lacks(named, "named by a flag"))
        if not (chunks := list(columns.chunks(dict.fromkeys([target, *named])))):
            columns.finish()
        X, others = (pd.concat(side) for side in zip(*chunks, strict=True))
        labels, problems = read_labels(file, others[target])
        labels = labels.astype(object)
        y = labels.map({label: respell(label, loaded.costs.classes) for label in labels.unique()[:1000]})
        try:
            loaded.predict(X)
        except ValueError as error:
            columns.note(error)
        columns.finish(problems)
    sample_weight = read_weights(file, others[weights]) if weights else None
    found = evaluation.evaluate(loaded, X, y.where(y.notna(), labels), sample_weight, others.get(groups))
    if as_json:
        echo_json(evaluation_as_json(found))
    else:
        click.echo(found)
