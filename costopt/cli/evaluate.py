"""costopt evaluate, compare and sensitivity: models judged on a labelled file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt._base.wording import significant
from costopt.api.cost_model import CostModel
from costopt.cli.columns import ModelColumns, names_of, raise_problems, read_labels, require_amounts, respelt
from costopt.cli.cost_file import flag_numbers
from costopt.cli.options import NEW_FILE, labelled_file_options, refuse_to_overwrite
from costopt.cli.output import TABLE_SUFFIXES, comparison_in_words, echo_json, evaluation_as_json
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile, open_table
from costopt.decisions.intervals import amount, percent
from costopt.estimators import comparison
from costopt.reporting.break_even import Findings
from costopt.reporting.decided_rows import time_of
from costopt.reporting.segments import segment_name
from costopt.reporting.sensitivity import WhatIf
from costopt.tracking.registry import load


@click.command()
@click.argument("model")
@click.option("--by", multiple=True, metavar="COL", help="Also give the figures by this column. Several are crossed.")
@click.option("--report", type=NEW_FILE, help="Where to write the HTML report.")
@labelled_file_options
def evaluate(model: str, data: Path, by: tuple[str, ...], report: Path | None, dialect: Dialect, **flags: Any) -> None:
    """Show what MODEL's decisions cost on DATA, which it should not have been tuned on."""
    refuse_to_overwrite(report, Path(model), data)
    loaded = load(model, flags["trust"], flags["uri"])
    with _opened(data, dialect, flags, loaded, more=by) as file:
        time = [name] if report and (name := time_of(loaded.__model_parts__(), file.names, None)) else []
        loaded, rows, incumbent, others = read_labelled(file, loaded, flags, [*by, *time])
    rows["X"] = rows["X"].assign(**others[time])
    segments = others[list(dict.fromkeys(by))] if by else None
    found = loaded.evaluate(**rows, by=segments)
    if report is not None:
        loaded.report(report, **rows, incumbent=incumbent, by=segments)
    against = None if incumbent is None else comparison.compare({flags["incumbent"]: incumbent, model: loaded}, **rows)
    if flags["as_json"]:
        echo_json(evaluation_as_json(found) | ({} if against is None else {"comparison": against.to_dict("index")}))
    else:
        click.echo(found if against is None else f"{comparison_in_words(against)}\n\n{found}")


@click.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--by", multiple=True, metavar="COL", help="Compare within each value of this column.")
@labelled_file_options
def compare(models: tuple[str, ...], data: Path, by: tuple[str, ...], dialect: Dialect, **flags: Any) -> None:
    """Compare MODELS on DATA, row by row, with the --incumbent column or else with the first of them.

    In place of a model, name a file of decisions that `costopt predict` wrote for the same rows.
    """
    if len({*models, *filter(None, [flags["incumbent"]])}) < 2:
        raise click.UsageError("Name two different models, or a model and an --incumbent column.")
    written = [
        name
        for name in models
        if Path(name).is_file() and Path(name).suffix.lower() in TABLE_SUFFIXES and Path(name).suffix != ".zip"
    ]
    if not (loaded := {name: load(name, flags["trust"], flags["uri"]) for name in models if name not in written}):
        raise click.UsageError("Name at least one model, whose costs the decisions are charged by.")
    first = next(iter(loaded.values()))
    flags["target"] = flags["target"] or first.target_
    with _opened(data, dialect, flags, *loaded.values(), more=by) as file:
        read = [read_labelled(file, model, flags, by) for model in loaded.values()]
    loaded, (_, rows, incumbent, others) = dict(zip(loaded, (own[0] for own in read), strict=True)), read[0]
    rows["X"] = pd.concat([own["X"] for _, own, _, _ in read], axis=1)
    # Each model gives its unread features as empty columns, so of two with one name the fuller is kept.
    fullest = rows["X"].iloc[:, rows["X"].isna().sum().to_numpy().argsort(kind="stable")]
    rows["X"] = fullest.loc[:, ~fullest.columns.duplicated()]
    entries = {name: loaded[name] if name in loaded else _decisions_in(Path(name), first) for name in models}
    entries = ({} if incumbent is None else {flags["incumbent"]: incumbent}) | entries
    table = comparison.compare(entries, **rows, by=others[list(dict.fromkeys(by))] if by else None)
    starts = range(0, len(table), len(entries))
    parts = (
        {segment_name(table.index[at][:-1]): table[at : at + len(entries)].set_axis(entries) for at in starts}
        if by
        else {}
    )
    if flags["as_json"]:
        echo_json({name: own.to_dict("index") for name, own in parts.items()} or table.to_dict("index"))
    else:
        click.echo(
            "\n\n".join(f"{name}\n{comparison_in_words(own)}" for name, own in parts.items())
            or comparison_in_words(table)
        )


@click.command()
@click.argument("model")
@click.option(
    "--vary", multiple=True, metavar="NAME=VALUES", help="Such as lgd=0.4:0.5:0.6 or 'bad as good=0.5:2'. Repeatable."
)
@labelled_file_options
def sensitivity(model: str, data: Path, vary: tuple[str, ...], dialect: Dialect, **flags: Any) -> None:
    """Show what MODEL's decisions cost on DATA if its assumptions are wrong, and where it stops paying."""
    loaded = load(model, flags["trust"], flags["uri"])
    with _opened(data, dialect, flags, loaded) as file:
        values = flag_numbers("--vary", vary, ":", file.flag_dialect) or None
        loaded, rows, incumbent, _ = read_labelled(file, loaded, flags)
    what_if = WhatIf.of(loaded, **rows, incumbent=incumbent)
    findings = Findings(what_if, table := what_if.table(what_if.values_to_try(values)))
    if flags["as_json"]:
        echo_json({"table": table.to_dict("records"), "findings": findings.sentences})
        return
    formats = {"value": lambda value: significant(value, 6), "changed": percent}
    click.echo(table.to_string(index=False, formatters=formats, float_format=amount, na_rep="-"))
    click.echo("\n" + "\n".join(findings.sentences))


def _opened(data: Path, dialect: Dialect, flags: dict[str, Any], *models: CostModel, more: Sequence[str] = ()) -> Any:
    named = [flags["target"] or models[0].target_, flags["weights"], flags["groups"], flags["incumbent"], *more]
    return open_table(data, dialect, names_of(*models, more=named))


def _decisions_in(path: Path, model: CostModel) -> Any:
    with open_table(path, Dialect(), ["decision"]) as file:
        raise_problems(file.lacks(["decision"], "which costopt predict writes"))
        return respelt(file.read(["decision"], text=["decision"]).decision, model.costs.actions).to_numpy()


def read_labelled(
    file: TableFile, model: CostModel, flags: dict[str, Any], more: Sequence[str] = ()
) -> tuple[CostModel, dict[str, Any], pd.Series | None, pd.DataFrame]:
    """The model as it reads this file, the rows as arguments, any incumbent, and the columns that flags name."""
    if (target := flags["target"] or model.target_) is None:
        raise click.UsageError("The model does not know its target's name. Name the column of labels with --target.")
    parts, incumbent = model.__model_parts__(), flags["incumbent"]
    weights = flags["weights"] or parts.column_for("weights", file.names)
    groups = flags["groups"] or parts.column_for("groups", file.names)
    columns = ModelColumns(file, model, [*filter(None, [weights]), *more])
    model, named = columns.model, [*filter(None, (weights, groups, incumbent)), *more]
    raise_problems(file.lacks([target], "the target") + columns.missing + file.lacks(named, "named by a flag"))
    raise_problems(file.gaps_in([target, *named]))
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
        "y": respelt(labels, model.costs.classes),
        "sample_weight": require_amounts(file, others[weights], "weights") if weights else None,
        "groups": others.get(groups),
    }
    return model, rows, respelt(others[incumbent], model.costs.actions) if incumbent else None, others
