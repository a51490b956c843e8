"""costopt tune."""

import os
from pathlib import Path
from typing import Any

import click

from costopt.cli.options import EXISTING_FILE, NEW_FILE, dialect_options, refuse_to_overwrite
from costopt.cli.reader import Dialect, read_file


@click.command()
@click.argument("data", type=EXISTING_FILE)
@click.option("--target", required=True, metavar="COL", help="The column of labels.")
@click.option("--positive", metavar="LABEL", help="With two classes: the one to catch.")
@click.option("--fn", metavar="COST", help="The cost of missing a positive: a number, or a column's name.")
@click.option("--fp", metavar="COST", help="The cost of a false alarm: a number, or a column's name.")
@click.option("--costs", "cost_path", type=EXISTING_FILE, help="A cost matrix, as CSV with labels or as JSON.")
@click.option("--rows", type=click.Choice(["true", "predicted"]), help="What each row of the cost file stands for.")
@click.option("--ignore", multiple=True, metavar="COL", help="A column that is no feature. Repeatable.")
@click.option("--text", multiple=True, metavar="COL", help="A column of categories, however they look. Repeatable.")
@click.option(
    "--strategy", type=click.Choice(["threshold", "metacost"]), multiple=True, help="Give both to search both."
)
@click.option("--trials", type=click.IntRange(min=1), default=50, show_default=True, help="The study's total.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Makes the study repeatable.")
@click.option("--name", metavar="STUDY", help="A named study resumes when run again.")
@click.option("--new", is_flag=True, help="Start afresh beside the study of that name.")
@click.option("--storage", metavar="URL", help="A database that workers share.")
@click.option("--jobs", type=int, help="The number of cores to use. All by default.")
@click.option("--no-tracking", is_flag=True, help="Log nothing to MLflow.")
@click.option("--out", type=NEW_FILE, help="Where to save the model.")
@click.option("--report", type=NEW_FILE, help="Where to write the HTML report.")
@dialect_options
def tune(data: Path, target: str, out: Path | None, report: Path | None, dialect: Dialect, **flags: Any) -> None:
    """Find the model and thresholds that cost least on DATA, a CSV, TSV or Parquet file."""
    from costopt.cli.columns import cost_columns, training_columns
    from costopt.cli.labels import read_labels
    from costopt.estimators.search_cv import CostSearchCV

    _check_flags(flags)
    for path in filter(None, (out, report)):
        refuse_to_overwrite(path, data, flags["cost_path"])
        _require_writable(path)
    file = read_file(data, dialect)
    y = read_labels(file, target)
    costs = _costs(flags, y.unique().tolist(), dialect)
    ignored, priced = _names(flags["ignore"], file.cells.columns), cost_columns(costs)
    text = _names(flags["text"], file.cells.columns)
    file.require([*ignored, *text], "named by --ignore or --text")
    file.require(priced, "named as a cost that is not a number")
    if target in priced:
        raise ValueError(f"The target {target!r} cannot also be a cost column: it is unknown when deciding.")
    names = [name for name in file.cells if name != target and (name not in ignored or name in priced)]
    search = CostSearchCV(
        costs,
        strategy=list(flags["strategy"]) if len(flags["strategy"]) > 1 else (flags["strategy"] or ["threshold"])[0],
        ignore=[name for name in ignored if name in priced],
        n_trials=flags["trials"],
        study_name=flags["name"],
        storage=flags["storage"],
        if_exists="new" if flags["new"] else "resume",
        tracking=not flags["no_tracking"],
        n_jobs=flags["jobs"],
        random_state=flags["seed"],
    )
    X = training_columns(file, names, priced, text)
    try:
        search.fit(X, y)
    finally:
        # After Ctrl-C, the best model so far.
        if hasattr(search, "best_estimator_"):
            _write(search, out, report)


def _check_flags(flags: dict[str, Any]) -> None:
    given = {name for name in ("positive", "fn", "fp", "cost_path", "rows") if flags[name] is not None}
    if given not in ({"positive", "fn", "fp"}, {"cost_path", "rows"}):
        raise click.UsageError("State the costs with either --positive, --fn and --fp, or --costs and --rows.")


def _require_writable(path: Path) -> None:
    """Found out now, not after the study."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path} cannot be written, since {folder} is not a folder that you can write to.")


def _names(given: tuple[str, ...], columns: Any) -> list[str]:
    return [name.strip() for one in given for name in ([one] if one in columns else one.split(","))]


def _costs(flags: dict[str, Any], labels: list[Any], dialect: Dialect) -> Any:
    from costopt.cli.cost_file import cost_cell, read_costs
    from costopt.cli.labels import require_known
    from costopt.decisions.costs import CostMatrix
    from costopt.decisions.labels import factorize_labels

    factorize_labels(labels, "The target")
    if flags["cost_path"] is not None:
        return read_costs(flags["cost_path"], flags["rows"], labels, dialect)
    positive = require_known(flags["positive"], labels, "--positive")
    return CostMatrix.binary(positive, fn=cost_cell(flags["fn"], dialect), fp=cost_cell(flags["fp"], dialect))


def _write(search: Any, out: Path | None, report: Path | None) -> None:
    if out is not None:
        search.best_estimator_.save(out)
    if report is not None:
        search.report(report)
    for what, where in (("Model", out), ("Report", report), ("MLflow model", search.model_uri_)):
        if where is not None:
            click.echo(f"{what}: {where}")
