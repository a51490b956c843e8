"""costopt evaluate: a model judged on a labelled file."""

from pathlib import Path
from typing import Any

import click

from costopt.api import evaluation
from costopt.cli.io.labelled_rows import read_labelled
from costopt.cli.io.results import comparison_in_words, echo_json, evaluation_as_json
from costopt.cli.options import NEW_FILE, labelled_file_options, refuse_to_overwrite
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.reporting import comparison
from costopt.tracking.loading import load


@click.command()
@click.argument("model")
@click.option("--by", multiple=True, metavar="COL", help="Also give the figures by this column. Several are crossed.")
@click.option("--report", type=NEW_FILE, help="Where to write the HTML report.")
@labelled_file_options
def evaluate(model: str, data: Path, by: tuple[str, ...], report: Path | None, dialect: Dialect, **flags: Any) -> None:
    """Show what MODEL's decisions cost on DATA, which it should not have been tuned on."""
    refuse_to_overwrite(report, Path(model), data)
    loaded = load(model, flags["trust"], flags["uri"])
    with open_table(data, dialect) as file:
        loaded, rows, incumbent, others = read_labelled(file, loaded, flags, by)
    segments = others[list(dict.fromkeys(by))] if by else None
    found = evaluation.evaluate(loaded, **rows, by=segments)
    if report is not None:
        loaded.report(report, **rows, incumbent=incumbent, by=segments)
    against = None if incumbent is None else comparison.compare({flags["incumbent"]: incumbent, model: loaded}, **rows)
    if flags["as_json"]:
        echo_json(evaluation_as_json(found) | ({} if against is None else {"comparison": against.to_dict("index")}))
    else:
        click.echo(found if against is None else f"{comparison_in_words(against)}\n\n{found}")
