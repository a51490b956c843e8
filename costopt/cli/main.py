"""The `costopt` command."""

import io
import os
import re
import sys
import warnings
from typing import Any

import click

from costopt._version import __version__
from costopt.cli.commands.evaluate import compare, evaluate
from costopt.cli.commands.predict import predict
from costopt.cli.commands.runs import sync, ui
from costopt.cli.commands.tune import tune

_FLAGS = {
    r"pass ignore=\[(.*)\]": r"pass --ignore \1",
    r"column_types=\{'(.*?)': '(.*?)'\}": r"--column-type '\1=\2'",
    r"column_types\b": "--column-type",
    "list it in ignore": "pass it to --ignore",
    "if_exists='new' or another study_name": "--new or another --name",
}


def _in_flags(message: str) -> str:
    """The library's advice names Python arguments."""
    for argument, flag in _FLAGS.items():
        message = re.sub(argument, flag, message)
    return message


class _PlainErrors(click.Group):
    """Errors and warnings as sentences. COSTOPT_TRACEBACK=1 gives the traceback, for a bug report."""

    def invoke(self, context: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")  # A cp1252 console lacks most characters.
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(
                    f"Warning: {_in_flags(str(message))}", err=True
                )
                return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)
        except Exception as error:
            if os.environ.get("COSTOPT_TRACEBACK"):
                raise
            message = _in_flags(str(error).partition("Stack trace:")[0].strip())
            expected = isinstance(error, ValueError | OSError)
            raise click.ClickException(message if expected else f"{type(error).__name__}: {message}") from None


@click.group(
    cls=_PlainErrors,
    commands=[tune, predict, evaluate, compare, ui, sync],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="costopt")
def main() -> None:
    """Tune XGBoost and its decision thresholds for the lowest cost of mistakes."""
