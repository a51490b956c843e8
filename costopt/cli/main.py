"""The `costopt` command."""

import io
import os
import sys
import warnings
from functools import cache, partial
from typing import Any

import click

from costopt._base.advice import in_flags
from costopt._version import __version__
from costopt.cli.commands.backtest import backtest
from costopt.cli.commands.compare import compare
from costopt.cli.commands.evaluate import evaluate
from costopt.cli.commands.predict import predict
from costopt.cli.commands.runs import sync, ui
from costopt.cli.commands.sensitivity import sensitivity
from costopt.cli.commands.tune import tune
from costopt.data.features.encoding import ColumnErrors


def _in_words(error: Exception) -> str:
    errors = error.errors if isinstance(error, ColumnErrors) else [error]
    message = "\n".join(map(in_flags, errors)).partition("Stack trace:")[0].strip()  # XGBoost adds its C++ stack.
    return message if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {message}"


class _PlainErrors(click.Group):
    """Errors and warnings as sentences. COSTOPT_TRACEBACK=1 gives the traceback, for a bug report."""

    def invoke(self, context: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")  # A cp1252 console lacks most characters.
        try:
            with warnings.catch_warnings():
                say_once = cache(partial(click.echo, err=True))  # An evaluation and its report find the same things.
                warnings.showwarning = lambda message, *_, **__: say_once(f"Warning: {in_flags(message)}")
                return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)  # What a shell reports for Ctrl-C.
        except Exception as error:
            if os.environ.get("COSTOPT_TRACEBACK"):
                raise
            raise click.ClickException(_in_words(error)) from None


@click.group(
    cls=_PlainErrors,
    commands=[tune, predict, evaluate, compare, sensitivity, backtest, ui, sync],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="costopt")
def main() -> None:
    """Tune XGBoost and its decision thresholds for the lowest cost of mistakes."""
