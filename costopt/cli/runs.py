"""costopt ui and costopt sync. MLflow is imported only when one of them runs."""

import signal
import sys

import click


@click.command()
@click.argument("study", required=False)
@click.option("--port", type=click.IntRange(1, 65535), help="5000 by default, or a free one if that is taken.")
@click.option("--uri", help="A tracking URI, if the runs are not in ./mlruns.")
def ui(study: str | None, port: int | None, uri: str | None) -> None:
    """Start the MLflow UI on this machine only, with links to the trials of STUDY, or of the latest study."""
    from costopt._base.files import default_root
    from costopt.tracking.destination import without_credentials
    from costopt.tracking.ui.server import default_uri, serve_ui
    from costopt.tracking.ui.views import save_views

    def show(address: str) -> None:
        for view in views:
            click.echo(f"{view.title}:\n  {address}{view.path}")
        click.echo(
            'To keep the columns after Back or a reload, click "Override saved view" in MLflow, or open the link again.'
        )

    if not uri:
        uri = default_uri(default_root())
    views = save_views(uri, study)
    if uri.startswith(("http:", "https:")):
        show(without_credentials(uri).rstrip("/"))
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # An orderly exit stops the server too.
    try:
        with serve_ui(uri, port) as (address, server):
            show(address)
            click.echo("Press Ctrl-C to stop.")
            if server.wait():
                raise click.ClickException("MLflow's server has stopped.")
    except KeyboardInterrupt:
        pass


@click.command()
@click.argument("study", required=False)
@click.option("--storage", metavar="URL", help="The study's database or journal, if it is not under ./mlruns.")
@click.option("--uri", help="The tracking URI. By default MLFLOW_TRACKING_URI, or the one that the study used.")
def sync(study: str | None, storage: str | None, uri: str | None) -> None:
    """Fill in what MLflow lacks of STUDY, or of every study stored here."""
    from costopt._base.files import default_root
    from costopt.tracking.sync import sync as sync_studies

    for line in sync_studies(default_root(), study, storage, uri):
        click.echo(line)
