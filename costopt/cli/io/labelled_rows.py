"""The rows on which a model is judged, from a file and the flags that name its columns."""

from collections.abc import Sequence
from typing import Any

import click
import pandas as pd

from costopt._base.labels import Label
from costopt.api.cost_model import CostModel
from costopt.cli.io.columns import ModelColumns, raise_problems, require_amounts
from costopt.cli.io.labels import read_labels, respell
from costopt.data.io.files import TableFile


def read_labelled(
    file: TableFile, model: CostModel, flags: dict[str, Any], more: Sequence[str] = ()
) -> tuple[CostModel, dict[str, Any], pd.Series | None, pd.DataFrame]:
    """The model as it reads this file, the rows as arguments, any incumbent, and the columns that flags name."""
    if (target := flags["target"] or model.target_) is None:
        raise click.UsageError("The model does not know its target's name. Name the column of labels with --target.")
    weights, groups, incumbent = flags["weights"], flags["groups"], flags["incumbent"]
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


def respelt(labels: pd.Series, known: Sequence[Label]) -> pd.Series:
    labels = labels.astype(object)
    # Labels are few. This bounds the work on a wrong column, which is refused afterwards.
    found = labels.map({label: respell(label, known) for label in labels.dropna().unique()[:1000]})
    return found.where(found.notna(), labels)
