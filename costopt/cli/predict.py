"""costopt predict and costopt evaluate."""

from pathlib import Path

import click
import pandas as pd

from costopt.cli.columns import ModelColumns, raise_problems, read_weights
from costopt.cli.labels import read_labels, respell
from costopt.cli.options import (
    DATA_FILE,
    EXISTING_FILE,
    NEW_FILE,
    dialect_options,
    json_option,
    refuse_to_overwrite,
    trust_option,
)
from costopt.cli.results import echo_json, evaluation_as_json
from costopt.cli.writer import table_writer
from costopt.data.csv_file import Dialect
from costopt.data.files import open_table
from costopt.model.cost_model import load
from costopt.reporting import evaluation


@click.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=DATA_FILE)
@click.option("--out", type=NEW_FILE, help="A .csv, .tsv, .json or .parquet file. Standard output by default.")
@click.option("--keep", multiple=True, metavar="COL", help="A column to copy to the output, such as an id. Repeatable.")
@click.option("--expected-costs", is_flag=True, help="Also write what each action is expected to cost.")
@json_option
@trust_option
@dialect_options
def predict(
    model: Path,
    data: Path,
    out: Path | None,
    keep: tuple[str, ...],
    expected_costs: bool,
    as_json: bool,
    trust: tuple[str, ...],
    dialect: Dialect,
) -> None:
    """Write MODEL's decision and probabilities for each row of DATA."""
    refuse_to_overwrite(out, model, data)
    loaded = load(model, trust)
    with open_table(data, dialect) as file, table_writer(out, as_json) as write:
        columns = ModelColumns(file, loaded)
        raise_problems(columns.missing + file.lacks(keep, "named by --keep"))
        for X, kept in columns.chunks(dict.fromkeys(keep)):
            try:
                table = loaded.decide(X).to_frame(expected_costs)
            except ValueError as error:
                columns.note(error)
            else:
                write(kept.rename(columns={name: f"{name}_given" for name in table}).join(table))
        columns.finish()


@click.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=DATA_FILE)
@click.option("--target", metavar="COL", help="The column of labels. By default the one that the model was tuned on.")
@click.option("--weights", metavar="COL", help="A column that says how much each row counts.")
@click.option("--groups", metavar="COL", help="A column whose equal values mark rows that belong together.")
@json_option
@trust_option
@dialect_options
def evaluate(
    model: Path,
    data: Path,
    target: str | None,
    weights: str | None,
    groups: str | None,
    as_json: bool,
    trust: tuple[str, ...],
    dialect: Dialect,
) -> None:
    """Show what MODEL's decisions cost on DATA, which it should not have been tuned on."""
    loaded = load(model, trust)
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
