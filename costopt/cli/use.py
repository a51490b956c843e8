"""costopt predict and costopt evaluate."""

from pathlib import Path

import click

from costopt.cli.columns import model_columns
from costopt.cli.labels import read_labels, respell
from costopt.cli.options import EXISTING_FILE, NEW_FILE, dialect_options, refuse_to_overwrite, trust_option
from costopt.cli.reader import Dialect, read_file
from costopt.cli.writer import write_table
from costopt.reporting import evaluation
from costopt.training.model import decision_table, load, parts_of


@click.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@click.option("--out", type=NEW_FILE, help="A .csv, .tsv or .parquet file. Standard output by default.")
@click.option("--keep", multiple=True, metavar="COL", help="A column to copy to the output, such as an id. Repeatable.")
@trust_option
@dialect_options
def predict(
    model: Path, data: Path, out: Path | None, keep: tuple[str, ...], trust: tuple[str, ...], dialect: Dialect
) -> None:
    """Write MODEL's decision and probabilities for each row of DATA."""
    refuse_to_overwrite(out, model, data)
    loaded, file = load(model, trust), read_file(data, dialect)
    file.require(keep, "named by --keep")
    table = decision_table(loaded, model_columns(file, loaded))
    kept = file.cells[list(dict.fromkeys(keep))].rename(columns={name: f"{name}_given" for name in table})
    write_table(kept.join(table), out)


@click.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@click.option("--target", metavar="COL", help="The column of labels. By default the one that the model was tuned on.")
@trust_option
@dialect_options
def evaluate(model: Path, data: Path, target: str | None, trust: tuple[str, ...], dialect: Dialect) -> None:
    """Show what MODEL's decisions cost on DATA, which it should not have been tuned on."""
    loaded, file = load(model, trust), read_file(data, dialect)
    if (target := target or parts_of(loaded).target) is None:
        raise click.UsageError("The model does not know its target's name. Name the column of labels with --target.")
    labels = read_labels(file, target).astype(object)
    y = labels.map({label: respell(label, loaded.costs.classes) for label in labels.unique()[:1000]}).fillna(labels)
    click.echo(evaluation.evaluate(loaded, model_columns(file, loaded), y))
