"""costopt evaluate and costopt compare: models judged on a labelled file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt._base.labels import Label
from costopt.api.cost_model import CostModel
from costopt.cli.io.columns import ModelColumns, raise_problems, read_weights
from costopt.cli.io.labels import read_labels, respell
from costopt.cli.io.results import echo_json, evaluation_as_json
from costopt.cli.options import DATA_FILE, NEW_FILE, dialect_options, json_option, model_options, refuse_to_overwrite
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile, open_table
from costopt.decisions.intervals import Estimate
from costopt.reporting import comparison, evaluation
from costopt.tracking.loading import load

_OPTIONS = (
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


def _labelled_file_options(command: Any) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("model")
@click.option("--by", metavar="COL", help="Also give the figures for each value of this column.")
@click.option("--report", type=NEW_FILE, help="Where to write the HTML report.")
@_labelled_file_options
def evaluate(model: str, data: Path, by: str | None, report: Path | None, dialect: Dialect, **flags: Any) -> None:
    """Show what MODEL's decisions cost on DATA, which it should not have been tuned on."""
    refuse_to_overwrite(report, Path(model), data)
    loaded = load(model, flags["trust"], flags["uri"])
    with open_table(data, dialect) as file:
        rows, incumbent, others = _read(file, loaded, flags, [by] if by else [])
    found = evaluation.evaluate(loaded, **rows, by=others.get(by))
    if report is not None:
        loaded.report(report, **rows, incumbent=incumbent, by=others.get(by))
    against = None if incumbent is None else comparison.compare({flags["incumbent"]: incumbent, model: loaded}, **rows)
    if flags["as_json"]:
        echo_json(evaluation_as_json(found) | ({} if against is None else {"comparison": against.to_dict("index")}))
    else:
        click.echo(found if against is None else f"{_in_words(against)}\n\n{found}")


@click.command()
@click.argument("models", nargs=-1, required=True)
@_labelled_file_options
def compare(models: tuple[str, ...], data: Path, dialect: Dialect, **flags: Any) -> None:
    """Compare MODELS on DATA, row by row, with the --incumbent column or else with the first of them."""
    if len({*models, *filter(None, [flags["incumbent"]])}) < 2:
        raise click.UsageError("Name two different models, or a model and an --incumbent column.")
    loaded = {name: load(name, flags["trust"], flags["uri"]) for name in models}
    flags["target"] = flags["target"] or loaded[models[0]].target_
    with open_table(data, dialect) as file:
        read = [_read(file, model, flags) for model in loaded.values()]
    rows, incumbent, _ = read[0]
    rows["X"] = pd.concat([own["X"] for own, _, _ in read], axis=1)
    # Each model gives its unread features as empty columns, so of two with one name the fuller is kept.
    fullest = rows["X"].iloc[:, rows["X"].isna().sum().to_numpy().argsort(kind="stable")]
    rows["X"] = fullest.loc[:, ~fullest.columns.duplicated()]
    table = comparison.compare(({} if incumbent is None else {flags["incumbent"]: incumbent}) | loaded, **rows)
    echo_json(table.to_dict("index")) if flags["as_json"] else click.echo(_in_words(table))


def _in_words(table: pd.DataFrame) -> str:
    lines, first = [], table.index[0]
    for name, row in table.iterrows():
        lines.append(f"{name}: cost per row {Estimate(row.cost, row.cost_low, row.cost_high)}")
        if name != first:
            verdict = (
                "cheaper"
                if row.difference_high < 0
                else "dearer"
                if row.difference_low > 0
                else "not clearly different"
            )
            difference = Estimate(row.difference, row.difference_low, row.difference_high)
            lines.append(f"  against {first}: {difference}, so {verdict}")
    return "\n".join(lines)


def _read(
    file: TableFile, model: CostModel, flags: dict[str, Any], more: Sequence[str] = ()
) -> tuple[dict[str, Any], pd.Series | None, pd.DataFrame]:
    """The arguments that describe the rows, today's decisions if named, and the columns that flags name."""
    if (target := flags["target"] or model.target_) is None:
        raise click.UsageError("The model does not know its target's name. Name the column of labels with --target.")
    weights, groups, incumbent = flags["weights"], flags["groups"], flags["incumbent"]
    columns, named = ModelColumns(file, model), [*filter(None, (weights, groups, incumbent)), *more]
    raise_problems(file.lacks([target], "the target") + columns.missing + file.lacks(named, "named by a flag"))
    if not (chunks := list(columns.chunks(dict.fromkeys([target, *named])))):
        columns.finish()
    X, others = (pd.concat(side) for side in zip(*chunks, strict=True))
    labels, problems = read_labels(file, others[target])
    try:
        model.predict(X)
    except ValueError as error:
        columns.note(error)
    columns.finish(problems)
    rows = {
        "X": X,
        "y": _respelt(labels, model.costs.classes),
        "sample_weight": read_weights(file, others[weights]) if weights else None,
        "groups": others.get(groups),
    }
    return rows, _respelt(others[incumbent], model.costs.actions) if incumbent else None, others


def _respelt(labels: pd.Series, known: Sequence[Label]) -> pd.Series:
    labels = labels.astype(object)
    found = labels.map({label: respell(label, known) for label in labels.dropna().unique()[:1000]})
    return found.where(found.notna(), labels)
