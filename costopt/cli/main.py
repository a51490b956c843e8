"""The `costopt` command."""

import io
import os
import sys
import warnings
from functools import cache, partial
from importlib import import_module
from typing import Any

import click

from costopt._base.wording import in_flags
from costopt._version import __version__

# Each command's module and summary. Only the one that runs is imported, since pandas alone takes half a second.
_COMMANDS = {
    "tune": ("tune", "Find the model and thresholds that cost least."),
    "predict": ("predict", "Decide the rows of a file."),
    "evaluate": ("evaluate", "Say what a model's decisions cost on labelled rows."),
    "compare": ("evaluate", "Compare models, or today's decisions, on labelled rows."),
    "monitor": ("monitor", "Check a model's input, and its cost once outcomes are known."),
    "backtest": ("tune", "Say what the model would have cost, period by period."),
    "sensitivity": ("evaluate", "Say what the decisions would cost if the stated costs were wrong."),
    "export": ("predict", "Write the whole decision as an ONNX file, which runs without Python."),
    "ui": ("runs", "Start MLflow's UI."),
    "sync": ("runs", "Bring MLflow up to date with a stored study."),
}
_INTERRUPTED = 130  # The exit code that a shell reports for Ctrl-C.


def _in_words(error: Exception) -> str:
    """An error as a message that names flags. Only an unexpected kind of error shows its type."""
    from costopt.cli.reading.problems import errors_in

    full_message = "\n".join(map(in_flags, errors_in(error)))
    message = full_message.partition("Stack trace:")[0].strip()  # XGBoost adds its C++ stack.
    if isinstance(error, ValueError | OSError):
        return message
    return f"{type(error).__name__}: {message}"


class _LazyCommands(click.Group):
    """A group that imports a command only when it is run."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module_name, _ = _COMMANDS[name]
        return getattr(import_module(f"costopt.cli.{module_name}"), name)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


class _PlainErrors(_LazyCommands):
    """A group that shows errors and warnings as sentences. COSTOPT_TRACEBACK=1 gives the traceback instead."""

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
            sys.exit(_INTERRUPTED)
        except Exception as error:
            if os.environ.get("COSTOPT_TRACEBACK"):
                raise
            raise click.ClickException(_in_words(error)) from None


@click.group(cls=_PlainErrors, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="costopt")
def main() -> None:
    """Tune XGBoost and its decision thresholds for the lowest cost of mistakes."""
