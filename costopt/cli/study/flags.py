"""The flags that describe a study, and the search that they ask for."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from costopt._base.files import can_write_in
from costopt.cli.options import EXISTING_FILE, model_options, refuse_to_overwrite, together
from costopt.data.io.csv import Dialect
from costopt.data.schema.type_inference import Stated
from costopt.model.parts import ModelParts
from costopt.model.recipe import Inherited
from costopt.tracking.registry import load

_BINARY_COST_FLAGS = {"positive", "fn", "fp"}
_COST_FILE_FLAGS = {"cost_path", "rows"}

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
    """Refuse missing flags, and outputs that cannot be written, before any time is spent on a study."""
    if flags["target"] is None:
        raise click.UsageError("Name the column of labels with --target.")
    cost_flags = {name for name in _BINARY_COST_FLAGS | _COST_FILE_FLAGS if flags[name] is not None}
    inherits_costs = flags["like"] is not None and not cost_flags
    if not inherits_costs and cost_flags not in (_BINARY_COST_FLAGS, _COST_FILE_FLAGS):
        raise click.UsageError("State the costs with either --positive, --fn and --fp, or --costs and --rows.")
    for path in filter(None, outputs):
        refuse_to_overwrite(path, data, flags["cost_path"])
        if not can_write_in(path.parent):
            raise ValueError(f"{path} cannot be written, since {path.parent} is not a folder that you can write to.")


def flags_like(flags: dict[str, Any], dialect: Dialect) -> tuple[dict[str, Any], Dialect]:
    """The flags and the dialect, filled in from the model of --like wherever they say nothing.

    In the flags that come back, "like" is the model itself, and no longer its name.
    """
    if flags["like"] is None:
        return flags, dialect
    model = load(flags["like"], flags["trust"], flags["uri"]).__model_parts__()
    filled_flags = flags | {"like": model}
    for name, value in _column_flags_of(model, flags).items():
        if not flags[name]:
            filled_flags[name] = value

    stated = Stated.of(model.option("column_types"), model.schema.inputs.columns)
    # Where two flags give a column a type, the later wins.
    filled_flags["column_type"] = (*_column_type_flags(stated, flags["text"]), *flags["column_type"])

    filled_dialect = replace(dialect, na=tuple(dict.fromkeys([*stated.na, *dialect.na])))
    if dialect.decimal is None:
        filled_dialect = replace(filled_dialect, decimal=stated.file.decimal, thousands=stated.file.thousands)
    return filled_flags, filled_dialect


def _column_flags_of(model: ModelParts, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that would name the model's own target, weights, groups and time, by name.

    The time and its delay are left out if the user's `flags` name another column of times, or say that there is none.
    Weights or groups whose column neither the model nor the user can name are refused.
    """
    inherited = model.recipe.inherited if model.recipe else Inherited()
    model_flags: dict[str, Any] = {"target": model.target, "weights": inherited.weights, "groups": inherited.groups}
    for role in ("weights", "groups"):
        # A model that was given a plain array has "" as the column's name. It is unsure of a name that was only
        # a Series', since `1 / X.amount` is still named "amount".
        is_column_unknown = model_flags[role] == "" or role in inherited.unsure
        if is_column_unknown and not flags[role]:
            raise click.UsageError(f"That model was tuned with {role}. Name their column with --{role}.")

    time = model.option("time")  # This is False if the model was told that its rows have no time.
    time_name = None if time is None or time is False else str(time)  # An array's column is named by its position.
    keeps_its_time = not flags["no_time"] and flags["time_order"] in (None, time_name)
    if keeps_its_time:
        model_flags["time_order"] = time_name
        model_flags["no_time"] = time is False
        model_flags["label_delay"] = model.option("label_delay")
    return model_flags


def _column_type_flags(stated: Stated, text_columns: Collection[str]) -> list[str]:
    """The stated types as values of --column-type, except for the columns that --text names."""
    texts = []
    for name, kind in stated.kinds.items():
        if name in text_columns:
            continue
        marks = stated.formats.get(name)
        if kind == "number" and marks and marks.decimal:
            # The flag states a number's marks by an example, such as 1.234,5.
            thousands = marks.thousands if marks.thousands else ""
            texts.append(f"{name}=1{thousands}234{marks.decimal}5")
        else:
            texts.append(f"{name}={kind}")
    return texts


def search_from(flags: dict[str, Any], **settings: Any) -> Any:
    """The unfitted search that the flags ask for. `settings` are more of its options, such as the costs."""
    from costopt.estimators.search_cv import CostSearchCV  # It is slow to import, and --help does not need it.

    # An option that is None here is left out, so that it keeps its default, or its value in the model of --like.
    optional = {
        "strategy": _strategy(flags["strategy"]),
        "companions": "auto" if flags["companions"] else None,
        "n_trials": flags["trials"],
        "timeout": flags["timeout"],
        "random_state": flags["seed"],
        "constraints": settings.pop("constraints"),
        "time": settings.pop("time"),
    }
    settings |= {name: value for name, value in optional.items() if value is not None}
    settings |= {"tracking": not flags["no_tracking"], "n_jobs": flags["jobs"], "verbose": not flags["as_json"]}

    if flags["like"]:
        search = CostSearchCV.from_model(flags["like"], **settings)
    else:
        search = CostSearchCV(**settings)
    if flags["features"]:
        space: Any = search.search_space if search.search_space else {}
        search.set_params(search_space={**space, "features": flags["features"]})
    return search


def _strategy(names: tuple[str, ...]) -> str | list[str] | None:
    """The repeats of --strategy, as the search takes them."""
    if not names:
        return None
    if len(names) == 1:
        return names[0]
    return list(names)
