"""The flags that several commands share."""

import functools
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click

from costopt._base.files import can_write_in
from costopt.data.io.csv import Dialect

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DATA_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
DATA_FILE_OR_FOLDER = click.Path(exists=True, allow_dash=True, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def together(*options: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """One decorator for several options, which --help lists in this order."""
    return lambda command: functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)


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
    def with_dialect(**given: Any) -> None:
        dialect = Dialect(**{field.name: given.pop(field.name) for field in fields(Dialect)})
        if dialect.thousands and dialect.thousands == dialect.decimal:
            raise click.UsageError("--thousands and --decimal name the same mark.")
        if dialect.thousands and not dialect.decimal:
            dialect = replace(dialect, decimal="," if dialect.thousands == "." else ".")
        command(dialect=dialect, **given)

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
    if out is not None and out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise click.UsageError(f"{out} is one of this command's inputs, and would be overwritten. Choose another name.")


def name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise click.UsageError(f"{text!r} needs the form NAME=VALUE.")
    return name, value.strip()


study_options = together(
    click.option("--target", metavar="COL", help="The column of labels."),
    click.option("--like", metavar="MODEL", help="Take this model's costs and options, and start from its settings."),
    click.option("--positive", metavar="LABEL", help="With two classes: the one to catch."),
    click.option(
        "--fn", metavar="COST", help="The cost of missing a positive: a number, a column's name, or '=formula'."
    ),
    click.option("--fp", metavar="COST", help="The cost of a false alarm, in the same forms."),
    click.option("--costs", "cost_path", type=EXISTING_FILE, help="A cost matrix, as CSV with labels or as JSON."),
    click.option("--rows", type=click.Choice(["true", "predicted"]), help="What each row of the cost file stands for."),
    click.option(
        "--assume", multiple=True, metavar="NAME=VALUE", help="For formulas: fee=20, or lgd=0.4:0.6:0.8. Repeatable."
    ),
    click.option("--ignore", multiple=True, metavar="COL", help="A column that is no feature. Repeatable."),
    click.option("--text", multiple=True, metavar="COL", help="Codes or text, and no numbers or dates. Repeatable."),
    click.option(
        "--column-type",
        multiple=True,
        metavar="COL=TYPE",
        help="number, category, text, date, 1.234,5 or %d/%m/%Y. Repeatable.",
    ),
    click.option("--weights", metavar="COL", help="A column that says how much each row counts."),
    click.option("--groups", metavar="COL", help="A column, such as the customer, whose rows must share a fold."),
    click.option("--time-order", "--time", metavar="COL", help="When each row happened. Folds then train on the past."),
    click.option("--no-time", is_flag=True, help="No column says that, so do not check dates for drift."),
    click.option("--label-delay", metavar="LENGTH", help="How long an outcome takes to be known, such as 90D."),
    click.option(
        "--min-recall", multiple=True, metavar="LABEL[:ACTION,...]=SHARE", help="Such as bad=0.9. Repeatable."
    ),
    click.option(
        "--min-precision", multiple=True, metavar="LABEL[:ACTION,...]=SHARE", help="Such as bad=0.5. Repeatable."
    ),
    click.option("--max-rate", multiple=True, metavar="ACTION,...=SHARE", help="Such as review=0.1. Repeatable."),
    click.option("--limits-per", metavar="COL", help="Those three limits hold in each segment of this column."),
    click.option("--min-ratio", multiple=True, metavar="ACTION:COL=SHARE", help="Such as approve:sex=0.8. Repeatable."),
    click.option(
        "--confidence", type=float, metavar="SHARE", help="Such as 0.95: how sure each constraint must be to hold."
    ),
    click.option(
        "--strategy", type=click.Choice(["threshold", "metacost"]), multiple=True, help="Give both to search both."
    ),
    click.option("--features", type=click.Choice(["plain", "derived"]), help="Try only this kind. Both by default."),
    click.option("--companions", is_flag=True, help="Blend the boosters with other kinds of model."),
    click.option("--trials", type=click.IntRange(min=1), help="The study's total. 50 by default."),
    click.option("--timeout", type=click.FloatRange(0, min_open=True), help="Seconds after which no trial starts."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Makes the study repeatable."),
    click.option("--jobs", type=int, help="The number of cores to use. All by default."),
    click.option("--no-tracking", is_flag=True, help="Log nothing to MLflow."),
    model_options,
)


def check_study_flags(flags: dict[str, Any], data: Path, *outputs: Path | None) -> None:
    """These faults are found now, not after the study."""
    given = {name for name in ("positive", "fn", "fp", "cost_path", "rows") if flags[name] is not None}
    if flags["target"] is None:
        raise click.UsageError("Name the column of labels with --target.")
    if (given or not flags["like"]) and given not in ({"positive", "fn", "fp"}, {"cost_path", "rows"}):
        raise click.UsageError("State the costs with either --positive, --fn and --fp, or --costs and --rows.")
    for path in filter(None, outputs):
        refuse_to_overwrite(path, data, flags["cost_path"])
        if not can_write_in(path.parent):
            raise ValueError(f"{path} cannot be written, since {path.parent} is not a folder that you can write to.")


def flags_like(flags: dict[str, Any], dialect: Dialect) -> tuple[dict[str, Any], Dialect]:
    """With what the model of --like knows of its columns, wherever the flags say nothing."""
    from costopt.data.schema.type_inference import Stated
    from costopt.model.recipe import Inherited
    from costopt.tracking.registry import load

    if flags["like"] is None:
        return flags, dialect
    model = load(flags["like"], flags["trust"], flags["uri"]).__model_parts__()
    inherited = model.recipe.inherited if model.recipe else Inherited()
    known: dict[str, Any] = {"target": model.target, "weights": inherited.weights, "groups": inherited.groups}
    for role in ("weights", "groups"):
        if (known[role] == "" or role in inherited.unsure) and not flags[role]:
            raise click.UsageError(f"That model was tuned with {role}. Name their column with --{role}.")
    time = model.option("time")
    if not flags["no_time"] and flags["time_order"] in (None, time):
        known |= {"time_order": time or None, "no_time": time is False, "label_delay": model.option("label_delay")}
    filled = {name: flags[name] or value for name, value in known.items()}

    stated = Stated.of(model.option("column_types"), model.schema.inputs.columns)
    if dialect.decimal is None:
        dialect = replace(dialect, decimal=stated.file.decimal, thousands=stated.file.thousands)
    types = []
    for name, kind in stated.kinds.items():
        marks = stated.formats.get(name)
        if kind == "number" and marks and marks.decimal:
            kind = f"1{marks.thousands or ''}234{marks.decimal}5"
        if name not in flags["text"]:
            types.append(f"{name}={kind}")
    filled |= {"like": model, "column_type": (*types, *flags["column_type"])}
    return flags | filled, replace(dialect, na=tuple(dict.fromkeys([*stated.na, *dialect.na])))


def search_from(flags: dict[str, Any], **settings: Any) -> Any:
    from costopt.estimators.search_cv import CostSearchCV

    stated = {
        "strategy": list(flags["strategy"]) if len(flags["strategy"]) > 1 else next(iter(flags["strategy"]), None),
        "companions": "auto" if flags["companions"] else None,
        "n_trials": flags["trials"],
        "timeout": flags["timeout"],
        "random_state": flags["seed"],
        "constraints": settings.pop("constraints"),
    }
    settings |= {name: value for name, value in stated.items() if value is not None}
    settings |= {"tracking": not flags["no_tracking"], "n_jobs": flags["jobs"], "verbose": not flags["as_json"]}
    if settings["time"] is None:
        del settings["time"]
    search = CostSearchCV.from_model(flags["like"], **settings) if flags["like"] else CostSearchCV(**settings)
    return (
        search.set_params(search_space={**(search.search_space or {}), "features": flags["features"]})
        if flags["features"]
        else search
    )
