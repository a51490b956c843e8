"""The flags that describe a study, for `tune` and `backtest`."""

import os
from pathlib import Path
from typing import Any

import click

from costopt.cli import options

study_options = options.together(
    click.option("--target", required=True, metavar="COL", help="The column of labels."),
    click.option("--positive", metavar="LABEL", help="With two classes: the one to catch."),
    click.option(
        "--fn", metavar="COST", help="The cost of missing a positive: a number, a column's name, or '=formula'."
    ),
    click.option("--fp", metavar="COST", help="The cost of a false alarm, in the same forms."),
    click.option(
        "--costs", "cost_path", type=options.EXISTING_FILE, help="A cost matrix, as CSV with labels or as JSON."
    ),
    click.option("--rows", type=click.Choice(["true", "predicted"]), help="What each row of the cost file stands for."),
    click.option(
        "--assume", multiple=True, metavar="NAME=VALUE", help="For formulas: fee=20, or lgd=0.4:0.6:0.8. Repeatable."
    ),
    click.option("--ignore", multiple=True, metavar="COL", help="A column that is no feature. Repeatable."),
    click.option("--text", multiple=True, metavar="COL", help="A column of categories, however they look. Repeatable."),
    click.option(
        "--column-type",
        multiple=True,
        metavar="COL=TYPE",
        help="number, category, date, 1.234,5 or %d/%m/%Y. Repeatable.",
    ),
    click.option("--weights", metavar="COL", help="A column that says how much each row counts."),
    click.option("--groups", metavar="COL", help="A column, such as the customer, whose rows must share a fold."),
    click.option("--time-order", "--time", metavar="COL", help="When each row happened. Folds then train on the past."),
    click.option("--label-delay", metavar="LENGTH", help="How long an outcome takes to be known, such as 90D."),
    click.option(
        "--min-recall", multiple=True, metavar="LABEL[:ACTION,...]=SHARE", help="Such as bad=0.9. Repeatable."
    ),
    click.option("--min-precision", multiple=True, metavar="LABEL=SHARE", help="Such as bad=0.5. Repeatable."),
    click.option("--max-rate", multiple=True, metavar="ACTION=SHARE", help="Such as review=0.1. Repeatable."),
    click.option(
        "--confidence", type=float, metavar="SHARE", help="Such as 0.95: how sure each constraint must be to hold."
    ),
    click.option(
        "--strategy", type=click.Choice(["threshold", "metacost"]), multiple=True, help="Give both to search both."
    ),
    click.option("--companions", is_flag=True, help="Blend the boosters with other kinds of model."),
    click.option("--trials", type=click.IntRange(min=1), default=50, show_default=True, help="The study's total."),
    click.option("--timeout", type=click.FloatRange(0, min_open=True), help="Seconds after which no trial starts."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Makes the study repeatable."),
    click.option("--jobs", type=int, help="The number of cores to use. All by default."),
    click.option("--no-tracking", is_flag=True, help="Log nothing to MLflow."),
)


def check_study_flags(flags: dict[str, Any], data: Path, *outputs: Path | None) -> None:
    """These faults are found now, not after the study."""
    given = {name for name in ("positive", "fn", "fp", "cost_path", "rows") if flags[name] is not None}
    if given not in ({"positive", "fn", "fp"}, {"cost_path", "rows"}):
        raise click.UsageError("State the costs with either --positive, --fn and --fp, or --costs and --rows.")
    for path in filter(None, outputs):
        options.refuse_to_overwrite(path, data, flags["cost_path"])
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ValueError(f"{path} cannot be written, since {folder} is not a folder that you can write to.")


def search_from(flags: dict[str, Any], **settings: Any) -> Any:
    from costopt.estimators.search_cv import CostSearchCV

    return CostSearchCV(
        strategy=list(flags["strategy"]) if len(flags["strategy"]) > 1 else (flags["strategy"] or ["threshold"])[0],
        companions="auto" if flags["companions"] else None,
        n_trials=flags["trials"],
        timeout=flags["timeout"],
        tracking=not flags["no_tracking"],
        n_jobs=flags["jobs"],
        random_state=flags["seed"],
        verbose=not flags["as_json"],
        **settings,
    )
