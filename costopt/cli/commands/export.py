"""costopt export."""

from pathlib import Path

import click

from costopt.cli.options import NEW_FILE, model_options, refuse_to_overwrite
from costopt.tracking.loading import load


@click.command()
@click.argument("model")
@click.option("--out", type=NEW_FILE, required=True, help="The file to write, such as model.onnx.")
@model_options
def export(model: str, out: Path, uri: str | None, trust: tuple[str, ...]) -> None:
    """Write MODEL's whole decision as one ONNX file, which runs without Python."""
    refuse_to_overwrite(out, Path(model))
    load(model, trust, uri).to_onnx(out)
    click.echo(f"Wrote {out}.")
