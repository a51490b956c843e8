"""costopt compare: models judged side by side on a labelled file."""

from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt.cli.io.labelled_rows import read_labelled
from costopt.cli.io.results import comparison_in_words, echo_json
from costopt.cli.options import labelled_file_options
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.reporting import comparison
from costopt.tracking.loading import load


@click.command()
@click.argument("models", nargs=-1, required=True)
@labelled_file_options
def compare(models: tuple[str, ...], data: Path, dialect: Dialect, **flags: Any) -> None:
    """Compare MODELS on DATA, row by row, with the --incumbent column or else with the first of them."""
    if len({*models, *filter(None, [flags["incumbent"]])}) < 2:
        raise click.UsageError("Name two different models, or a model and an --incumbent column.")
    loaded = {name: load(name, flags["trust"], flags["uri"]) for name in models}
    flags["target"] = flags["target"] or loaded[models[0]].target_
    with open_table(data, dialect) as file:
        read = [read_labelled(file, model, flags) for model in loaded.values()]
    loaded, (_, rows, incumbent, _) = dict(zip(loaded, (own[0] for own in read), strict=True)), read[0]
    rows["X"] = pd.concat([own["X"] for _, own, _, _ in read], axis=1)
    # Each model gives its unread features as empty columns, so of two with one name the fuller is kept.
    fullest = rows["X"].iloc[:, rows["X"].isna().sum().to_numpy().argsort(kind="stable")]
    rows["X"] = fullest.loc[:, ~fullest.columns.duplicated()]
    table = comparison.compare(({} if incumbent is None else {flags["incumbent"]: incumbent}) | loaded, **rows)
    echo_json(table.to_dict("index")) if flags["as_json"] else click.echo(comparison_in_words(table))
