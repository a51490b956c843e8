"""costopt sensitivity: what a model costs if the stated costs are wrong."""

from pathlib import Path
from typing import Any

import click

from costopt._base.digits import significant
from costopt.cli.io.cost_file import flag_numbers
from costopt.cli.io.labelled_rows import read_labelled
from costopt.cli.io.results import echo_json
from costopt.cli.options import labelled_file_options
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.decisions.intervals import amount, percent
from costopt.reporting.break_even import Findings
from costopt.reporting.sensitivity import WhatIf
from costopt.tracking.loading import load


@click.command()
@click.argument("model")
@click.option(
    "--vary", multiple=True, metavar="NAME=VALUES", help="Such as lgd=0.4:0.5:0.6 or 'bad as good=0.5:2'. Repeatable."
)
@labelled_file_options
def sensitivity(model: str, data: Path, vary: tuple[str, ...], dialect: Dialect, **flags: Any) -> None:
    """Show what MODEL's decisions cost on DATA if its assumptions are wrong, and where it stops paying."""
    values = flag_numbers("--vary", vary, ":", dialect) or None
    loaded = load(model, flags["trust"], flags["uri"])
    with open_table(data, dialect) as file:
        loaded, rows, incumbent, _ = read_labelled(file, loaded, flags)
    what_if = WhatIf.of(loaded, **rows, incumbent=incumbent)
    findings = Findings(what_if, table := what_if.table(what_if.values_to_try(values)))
    if flags["as_json"]:
        echo_json({"table": table.to_dict("records"), "findings": findings.sentences})
        return
    formats = {"value": lambda value: significant(value, 6), "changed": percent}
    click.echo(table.to_string(index=False, formatters=formats, float_format=amount, na_rep="-"))
    click.echo("\n" + "\n".join(findings.sentences))
