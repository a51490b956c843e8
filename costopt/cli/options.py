"""The flags that several commands share."""

import functools
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click

from costopt.data.io.csv import Dialect

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DATA_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
DATA_FILE_OR_FOLDER = click.Path(exists=True, allow_dash=True, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def together(*options: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """One decorator for several options, which --help lists in this order."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_dialect_flags = together(
    click.option("--sep", help="The separator: one character, 'tab' or 'space'. Usually found from the file."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the numbers do not show it."),
    click.option("--thousands", metavar="MARK", help="The mark between thousands, if numbers have one."),
    click.option("--encoding", default="utf-8-sig", help="The text encoding, such as cp1252. UTF-8 by default."),
    click.option(
        "--skip-rows", type=click.IntRange(min=0), default=0, help="Lines above the header, if it is not found."
    ),
    click.option("--header-rows", type=click.IntRange(min=1), default=1, help="2 if a row of units follows the names."),
    click.option("--no-header", is_flag=True, help="The first row is data. Columns are then named 1, 2, 3..."),
    click.option("--na", multiple=True, metavar="MARK", help="A mark that means missing, such as '?'. Repeatable."),
    click.option("--sheet", metavar="NAME", help="The sheet of an .xlsx file. The first by default."),
)

json_option = click.option("--json", "as_json", is_flag=True, help="Give the results as JSON, for a script to read.")
model_options = together(
    click.option("--uri", help="The tracking URI in which to look a models:/ URI up."),
    click.option(
        "--trust",
        multiple=True,
        metavar="TYPE",
        help="A type that the model's preprocessor or companions may use. Repeatable.",
    ),
)


def dialect_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that describe a file, and pass them on as one `dialect`."""

    @functools.wraps(command)
    def with_dialect(**flags: Any) -> None:
        dialect = Dialect(**{field.name: flags.pop(field.name) for field in fields(Dialect)})
        if dialect.thousands and dialect.thousands == dialect.decimal:
            raise click.UsageError("--thousands and --decimal name the same mark.")
        if dialect.thousands and not dialect.decimal:
            decimal = "," if dialect.thousands == "." else "."
            dialect = replace(dialect, decimal=decimal)
        command(dialect=dialect, **flags)

    return _dialect_flags(with_dialect)


labelled_file_options = together(
    click.argument("data", type=DATA_FILE),
    click.option(
        "--target", metavar="COL", help="The column of labels. By default the one that the model was tuned on."
    ),
    click.option("--weights", metavar="COL", help="A column that says how much each row counts."),
    click.option("--groups", metavar="COL", help="A column whose equal values mark rows that belong together."),
    click.option("--incumbent", metavar="COL", help="A column of today's decisions, to measure the saving against."),
    json_option,
    model_options,
    dialect_options,
)


def refuse_to_overwrite(out: Path | None, *inputs: Path | None) -> None:
    """Raise if the output is the same file as one of the inputs."""
    if out is None or not out.exists():
        return
    if any(path and path.exists() and out.samefile(path) for path in inputs):
        raise click.UsageError(f"{out} is one of this command's inputs, and would be overwritten. Choose another name.")


def name_and_value(text: str) -> tuple[str, str]:
    """The two sides of a flag's NAME=VALUE. The name may itself hold an equals sign."""
    name, equals, value = text.rpartition("=")
    if not equals:
        raise click.UsageError(f"{text!r} needs the form NAME=VALUE.")
    return name, value.strip()
