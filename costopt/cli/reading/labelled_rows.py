"""A whole file of labelled rows, read to judge a fitted model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import click
import pandas as pd

from costopt.api.cost_model import CostModel
from costopt.cli.reading.labels import read_labels, respelt
from costopt.cli.reading.model_columns import ModelColumns, names_of
from costopt.cli.reading.problems import raise_problems, require_amounts
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile, open_table


class LabelledFile(NamedTuple):
    """What was read from a labelled file for one model."""

    model: CostModel  # It is set to read this file's formats.
    rows: dict[str, Any]  # X, y, sample_weight and groups, as `evaluate` takes them.
    incumbent: pd.Series | None  # Today's decisions.
    others: pd.DataFrame  # The columns that flags name, as they are in the file.

    def segments(self, by: Sequence[str]) -> pd.DataFrame | None:
        """The columns that --by names, if it names any."""
        if not by:
            return None
        return self.others[list(dict.fromkeys(by))]


def open_labelled(
    data: Path, dialect: Dialect, flags: dict[str, Any], *models: CostModel, more: Sequence[str] = ()
) -> AbstractContextManager[TableFile]:
    """Open a file whose header should have the models' columns, those that the flags name, and any `more`."""
    names = [_target(models[0], flags), flags["weights"], flags["groups"], flags["incumbent"], *more]
    return open_table(data, dialect, names_of(*models, more=names))


def read_labelled(file: TableFile, model: CostModel, flags: dict[str, Any], more: Sequence[str] = ()) -> LabelledFile:
    """Read the model's columns, the labels, the columns that flags name, and any `more`. Faults are raised together."""
    target = _target(model, flags)
    if target is None:
        raise click.UsageError("The model does not know its target's name. Name the column of labels with --target.")
    weights = _column_for("weights", model, file, flags)
    groups = _column_for("groups", model, file, flags)
    named_columns = [*filter(None, (weights, groups, flags["incumbent"])), *more]

    weight_columns = [weights] if weights else []
    # Weights, and the columns that segments go by, may hold numbers. Groups are only told apart, so need no format.
    columns = ModelColumns(file, model, number_columns=[*weight_columns, *more])
    raise_problems(file.lacks([target], "the target") + columns.missing + file.lacks(named_columns, "named by a flag"))
    raise_problems(file.gaps_in([target, *named_columns]))
    # Each chunk is a pair of tables: the model's columns, and the others that are asked for here.
    chunks = list(columns.chunks(dict.fromkeys([target, *named_columns])))
    if not chunks:  # No line could be read, and this raises the reasons.
        columns.finish()
    X = pd.concat([chunk_of_X for chunk_of_X, _ in chunks])
    others = pd.concat([chunk_of_others for _, chunk_of_others in chunks])

    labels, label_problems = read_labels(file, others[target])
    try:
        columns.model.predict(X)  # This finds the cells that the model cannot read.
    except ValueError as error:
        columns.note(error)
    columns.finish(label_problems)  # This raises all the problems, if there are any.

    rows = {"X": X, "y": respelt(labels, model.costs.classes), "sample_weight": None, "groups": others.get(groups)}
    if weights:
        rows["sample_weight"] = require_amounts(file, others[weights], "weights")
    incumbent = None
    if flags["incumbent"]:
        incumbent = respelt(others[flags["incumbent"]], model.costs.actions)
    return LabelledFile(columns.model, rows, incumbent, others)


def _target(model: CostModel, flags: dict[str, Any]) -> str | None:
    """The column of labels: as the flag names it, or else as in training."""
    if flags["target"]:
        return flags["target"]
    return model.target_


def _column_for(role: str, model: CostModel, file: TableFile, flags: dict[str, Any]) -> str | None:
    """The column of "weights" or "groups": as the flag names it, or else as in training if the file has that."""
    if flags[role]:
        return flags[role]
    return model.__model_parts__().column_for(role, file.names)
