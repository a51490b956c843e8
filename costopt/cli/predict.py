"""costopt predict and costopt export."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import pandas as pd

from costopt.api.cost_model import CostModel
from costopt.cli import options
from costopt.cli.cluster import (
    check_source,
    cluster_client,
    dask_option,
    open_folder,
    with_formats_of_table,
    write_partitions,
)
from costopt.cli.reading.cost_file import cost_cell
from costopt.cli.reading.labels import respell
from costopt.cli.reading.model_columns import ModelColumns, names_of
from costopt.cli.reading.problems import raise_problems, require_amounts
from costopt.cli.writing.tables import table_writer
from costopt.data.io.csv import Dialect
from costopt.data.io.files import TableFile, open_table
from costopt.data.schema.keys import keys_of
from costopt.decisions.capacity import allocate
from costopt.model.explanation.reasons import values_as_text
from costopt.model.parts import Prediction
from costopt.tracking.registry import load


@dataclass(frozen=True)
class _Answers:
    """Makes the table that is written for some rows: the columns to `keep`, the decision, and what the flags add."""

    model: CostModel
    keep: list[str]
    with_costs: bool  # Whether each action's expected cost is written too.
    n_reasons: int | None
    toward: Any  # The class that the reasons push towards, or None for the default.
    families: dict[str, list[str]]  # Columns that count as one reason, by that reason's name.

    @classmethod
    def from_flags(cls, model: CostModel, flags: dict[str, Any]) -> "_Answers":
        toward = flags["toward"]
        if toward:
            toward = respell(toward, model.costs.classes)
        families = {}
        for text in flags["family"]:
            name, columns = options.name_and_value(text)
            families[name] = columns.split(",")
        keep = list(dict.fromkeys(flags["keep"]))
        return cls(model, keep, flags["expected_costs"], flags["reasons"], toward, families)

    def table(self, X: pd.DataFrame, prediction: Prediction, others: pd.DataFrame) -> pd.DataFrame:
        """The answers for rows that are decided already. `others` has the columns to keep."""
        table = prediction.to_frame(self.with_costs)
        if self.n_reasons:
            reasons = self.model.reasons(X, self.n_reasons, self.toward, self.families)
            table = table.join(values_as_text(reasons))
        if not self.keep:
            return table
        # A kept column must not have the name of one of the model's, such as "decision".
        kept_columns = others[self.keep].rename(columns={name: f"{name}_given" for name in table})
        return kept_columns.join(table)

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Decide the rows, and give their answers."""
        return self.table(rows, self.model.decide(rows), rows)


class _WaitingRows(NamedTuple):
    """A chunk's answers before any capacity is applied, with all that is needed to apply it."""

    answers: pd.DataFrame
    expected_costs: pd.DataFrame
    others: pd.DataFrame


@click.command()
@click.argument("model")
@click.argument("data", type=options.DATA_FILE_OR_FOLDER)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="A .csv, .csv.gz, .tsv, .json, .parquet or .xlsx file, or with --dask a new folder. By default, printed.",
)
@click.option("--keep", multiple=True, metavar="COL", help="A column to copy to the output, such as an id. Repeatable.")
@click.option("--expected-costs", is_flag=True, help="Also write what each action is expected to cost.")
@click.option("--reasons", type=click.IntRange(1, 100), metavar="N", help="Also write each row's N strongest reasons.")
@click.option(
    "--toward",
    metavar="LABEL",
    help="The class that reasons push towards. By default the costlier of two, or else the decided one.",
)
@click.option("--family", multiple=True, metavar="NAME=COL,COL", help="Columns that make one reason. Repeatable.")
@click.option("--capacity", multiple=True, metavar="ACTION=MOST", help="Such as review=10. Repeatable.")
@click.option("--per", metavar="COL", help="The capacity holds within each value of this column, such as the day.")
@click.option("--size", metavar="COL", help="The capacity counts this column, such as minutes, in place of rows.")
@dask_option
@options.json_option
@options.model_options
@options.dialect_options
def predict(model: str, data: Path, out: Path | None, dask: str | None, dialect: Dialect, **flags: Any) -> None:
    """Write MODEL's decision and probabilities for each row of DATA. MODEL is a file or an MLflow model's URI."""
    options.refuse_to_overwrite(out, Path(model), data)
    _check_flags(data, out, dask, dialect, flags)
    answers = _Answers.from_flags(load(model, flags["trust"], flags["uri"]), flags)
    if dask:
        _predict_on_cluster(answers, data, out, dask, dialect, flags["as_json"])
    else:
        _predict_file(answers, data, out, dialect, flags)


def _check_flags(data: Path, out: Path | None, dask: str | None, dialect: Dialect, flags: dict[str, Any]) -> None:
    """Refuse flags that cannot go together."""
    if (flags["per"] or flags["size"]) and not flags["capacity"]:
        raise click.UsageError("--per and --size need --capacity.")
    if (flags["toward"] or flags["family"]) and not flags["reasons"]:
        raise click.UsageError("--toward needs --reasons, and so does --family.")
    check_source(data, dask, dialect)
    if dask and flags["capacity"]:
        raise click.UsageError("--capacity is shared among all the rows at once, so it cannot go with --dask.")
    if out is None:
        return
    if dask and out.resolve().is_relative_to(data.resolve()):
        raise click.UsageError(f"--out cannot be {out}, which is inside the input.")
    if not dask and out.is_dir():
        raise click.UsageError(f"--out cannot be {out}, which is a folder.")


def _predict_on_cluster(
    answers: _Answers, data: Path, out: Path | None, address: str, dialect: Dialect, as_json: bool
) -> None:
    """Decide a folder of Parquet files on Dask, and write the answers."""
    with cluster_client(address) as client:
        folder = open_folder(data, dialect)
        needed = answers.model.__model_parts__().needed
        raise_problems(folder.lacks(needed, "which the model needs") + folder.lacks(answers.keep, "named by --keep"))
        table = folder.table[list(dict.fromkeys([*needed, *answers.keep]))]
        folder_answers = replace(answers, model=with_formats_of_table(answers.model, table, folder.source))
        write_partitions(table, folder_answers, out, as_json, client)


def _predict_file(answers: _Answers, data: Path, out: Path | None, dialect: Dialect, flags: dict[str, Any]) -> None:
    """Decide one file a chunk at a time, and write the answers. Its faults are raised together, at the end."""
    capacity_columns = [name for name in (flags["per"], flags["size"]) if name]
    other_columns = [*answers.keep, *capacity_columns]
    wanted = names_of(answers.model, more=other_columns)
    with open_table(data, dialect, wanted) as file, table_writer(out, flags["as_json"]) as write:
        capacity = _capacity_by_action(flags["capacity"], answers.model, file)
        columns = ModelColumns(file, answers.model, capacity_columns)
        raise_problems(columns.missing + file.lacks(other_columns, "named by --keep, --per or --size"))
        raise_problems(file.gaps_in(answers.keep))

        file_answers = replace(answers, model=columns.model)
        reader = columns.rows_above_totals()
        waiting = []
        for X, others in columns.chunks(dict.fromkeys(other_columns), reader):
            try:
                prediction = columns.model.decide(columns.with_floats(X))
            except ValueError as error:
                columns.note(error)
                continue
            table = file_answers.table(X, prediction, others)
            if capacity:  # A capacity is shared among all the rows, so they must wait for the last.
                waiting.append(_WaitingRows(table, prediction.expected_costs(), others))
            else:
                write(table)
        columns.finish()

        if waiting:
            table = _within_capacity(waiting, capacity, columns.model, file, flags)
            write(table)
        if reader.totals is not None:
            _warn_of_totals(file, reader.totals)
            write(_undecided(reader.totals[answers.keep], table.columns))


def _capacity_by_action(texts: Sequence[str], model: CostModel, file: TableFile) -> dict[Any, Any]:
    """The repeats of --capacity as a dict, so that "review=10" gives {"review": 10}."""
    capacity = {}
    for text in texts:
        action, most = options.name_and_value(text)
        capacity[respell(action, model.costs.actions)] = cost_cell(most, file.flag_dialect)
    return capacity


def _warn_of_totals(file: TableFile, totals: pd.DataFrame) -> None:
    line = file.where(totals.index[0])
    warnings.warn(
        f"In {file.shown}, {line} holds the totals of the rows above it, so its decision is left empty.", stacklevel=2
    )


def _within_capacity(
    waiting: list[_WaitingRows], capacity: dict[Any, Any], model: CostModel, file: TableFile, flags: dict[str, Any]
) -> pd.DataFrame:
    """The answers for all the rows, with the cheapest decisions that fit the capacity."""
    answers = pd.concat([chunk.answers for chunk in waiting])
    expected_costs = pd.concat([chunk.expected_costs for chunk in waiting])
    others = pd.concat([chunk.others for chunk in waiting])

    sizes = None
    if flags["size"]:
        sizes = model.input_schema_.amounts(require_amounts(file, others[flags["size"]], "sizes"))
    segments = None
    if flags["per"]:
        segments = keys_of(model.input_schema_, others[flags["per"]])
    decisions = allocate(expected_costs.to_numpy(), model.costs.actions, capacity, segments, sizes)
    return answers.assign(decision=model.actions_[decisions]).drop(columns="decided_by", errors="ignore")


def _undecided(kept_row: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """A row of output under these `names` that has its kept cells, and nothing from the model."""
    kept_cells = kept_row.iloc[0].tolist()
    empty_cells = [None] * (len(names) - len(kept_cells))
    return pd.DataFrame([kept_cells + empty_cells], columns=names, dtype=object)


@click.command()
@click.argument("model")
@click.option("--out", type=options.NEW_FILE, required=True, help="The file to write, such as model.onnx.")
@options.model_options
def export(model: str, out: Path, uri: str | None, trust: tuple[str, ...]) -> None:
    """Write MODEL's whole decision as one ONNX file, which runs without Python."""
    options.refuse_to_overwrite(out, Path(model))
    load(model, trust, uri).to_onnx(out)
    click.echo(f"Wrote {out}.")
