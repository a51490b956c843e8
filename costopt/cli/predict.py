"""costopt predict and costopt export."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt.api.cost_model import CostModel
from costopt.cli import options
from costopt.cli.cluster import as_it_reads, check_source, cluster_client, dask_option, open_folder, write_partitions
from costopt.cli.columns import ModelColumns, names_of, raise_problems, require_amounts, respell
from costopt.cli.cost_file import cost_cell
from costopt.cli.options import NEW_FILE, model_options, refuse_to_overwrite
from costopt.cli.output import table_writer
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.data.schema.keys import keys_of
from costopt.decisions.capacity import allocate
from costopt.model.explanation import values_as_text
from costopt.model.parts import Prediction
from costopt.tracking.registry import load


@dataclass(frozen=True)
class _Answers:
    """The columns that are written for some rows."""

    model: CostModel
    keep: list[str]
    with_costs: bool
    n_reasons: int | None
    toward: Any
    families: dict[str, list[str]]

    def table(self, X: pd.DataFrame, prediction: Prediction, others: pd.DataFrame) -> pd.DataFrame:
        table = prediction.to_frame(self.with_costs)
        if self.n_reasons:
            table = table.join(values_as_text(self.model.reasons(X, self.n_reasons, self.toward, self.families)))
        return others[self.keep].rename(columns={name: f"{name}_given" for name in table}).join(table)

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self.table(rows, self.model.decide(rows), rows)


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
    "--toward", metavar="LABEL", help="The class that reasons push towards. By default the costliest to miss."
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
    capacity, per, size, keep = flags["capacity"], flags["per"], flags["size"], list(dict.fromkeys(flags["keep"]))
    if (per or size) and not capacity:
        raise click.UsageError("--per and --size need --capacity.")
    if (flags["toward"] or flags["family"]) and not flags["reasons"]:
        raise click.UsageError("--toward needs --reasons, and so does --family.")
    check_source(data, dask, dialect)
    if dask and capacity:
        raise click.UsageError("--capacity is shared among all the rows at once, so it cannot go with --dask.")
    if out is not None and (out.resolve().is_relative_to(data.resolve()) if dask else out.is_dir()):
        raise click.UsageError(f"--out cannot be {out}, which is {'inside the input' if dask else 'a folder'}.")
    loaded, named = load(model, flags["trust"], flags["uri"]), [name for name in (per, size) if name]
    toward = flags["toward"] and respell(flags["toward"], loaded.costs.classes)
    families = {name: columns.split(",") for name, columns in map(options.name_and_value, flags["family"])}
    answers_of = partial(
        _Answers,
        keep=keep,
        with_costs=flags["expected_costs"],
        n_reasons=flags["reasons"],
        toward=toward,
        families=families,
    )
    if dask:
        with cluster_client(dask) as client:
            folder, needed = (
                open_folder(data, dialect),
                loaded.__model_parts__().needed,
            )
            raise_problems(folder.lacks(needed, "which the model needs") + folder.lacks(keep, "named by --keep"))
            table = folder.table[list(dict.fromkeys([*needed, *keep]))]
            answers = answers_of(as_it_reads(loaded, table, folder.source))
            write_partitions(table, answers, out, flags["as_json"], client)
        return
    actions = loaded.costs.actions
    with (
        open_table(data, dialect, names_of(loaded, more=[*keep, *named])) as file,
        table_writer(out, flags["as_json"]) as write,
    ):
        stated = map(options.name_and_value, capacity)
        limits = {respell(name, actions): cost_cell(most, file.flag_dialect) for name, most in stated}
        columns, waiting = ModelColumns(file, loaded, named), []
        loaded, answers = columns.model, answers_of(columns.model)
        raise_problems(columns.missing + file.lacks([*keep, *named], "named by --keep, --per or --size"))
        raise_problems(file.gaps_in(keep))
        reader = columns.rows_above_totals()
        for X, others in columns.chunks(dict.fromkeys([*keep, *named]), reader):
            try:
                prediction = loaded.decide(columns.with_floats(X))
            except ValueError as error:
                columns.note(error)
                continue
            table = answers.table(X, prediction, others)
            if limits:  # A capacity is shared among all the rows, so they must wait for the last.
                waiting.append((table, prediction.expected_costs(), others))
            else:
                write(table)
        columns.finish()
        if waiting:
            table, costs, others = (pd.concat(part) for part in zip(*waiting, strict=True))
            schema = loaded.input_schema_
            sizes = schema.amounts(require_amounts(file, others[size], "sizes")) if size else None
            chosen = allocate(costs.to_numpy(), actions, limits, keys_of(schema, others[per]) if per else None, sizes)
            write(table.assign(decision=loaded.actions_[chosen]).drop(columns="decided_by", errors="ignore"))
        if reader.totals is not None:
            warnings.warn(
                f"In {file.shown}, {file.where(reader.totals.index[0])} holds the totals of the rows above it, so its "
                "decision is left empty.",
                stacklevel=2,
            )
            kept_cells = reader.totals[keep].iloc[0].tolist()
            empty_cells = [None] * (len(table.columns) - len(keep))
            write(pd.DataFrame([kept_cells + empty_cells], columns=table.columns, dtype=object))


@click.command()
@click.argument("model")
@click.option("--out", type=NEW_FILE, required=True, help="The file to write, such as model.onnx.")
@model_options
def export(model: str, out: Path, uri: str | None, trust: tuple[str, ...]) -> None:
    """Write MODEL's whole decision as one ONNX file, which runs without Python."""
    refuse_to_overwrite(out, Path(model))
    load(model, trust, uri).to_onnx(out)
    click.echo(f"Wrote {out}.")
