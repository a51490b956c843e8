"""costopt backtest."""

from pathlib import Path
from typing import Any

import click
import pandas as pd

from costopt._base.atomic import atomic_write
from costopt.cli import options
from costopt.cli.io.columns import raise_problems
from costopt.cli.io.labelled_rows import respelt
from costopt.cli.io.training_data import read_file
from costopt.cli.io.writer import kind_of_output, table_writer
from costopt.cli.study_options import check_study_flags, search_from, study_options
from costopt.data.io.csv import Dialect
from costopt.data.io.files import open_table
from costopt.decisions.costs.matrix import bind
from costopt.decisions.intervals import amount
from costopt.reporting.backtest import OTHERS, RENEWALS, mean_costs


@click.command()
@click.argument("data", type=options.DATA_FILE)
@study_options
@click.option("--every", metavar="LENGTH", help="A period, such as M, W, 14D or a number. By default there are six.")
@click.option("--start", metavar="MOMENT", help="The first to decide, such as 2025-07-01. By default half-way.")
@click.option("--renew", type=click.Choice(RENEWALS), multiple=True, help="Repeatable. By default refit.")
@click.option("--incumbent", metavar="COL", help="A column of today's decisions, to compare with.")
@click.option("--out", type=options.NEW_FILE, help="Where to write the table.")
@click.option("--plot", type=options.NEW_FILE, help="Where to write the picture, as .png, .svg or .pdf.")
@options.json_option
@options.dialect_options
def backtest(data: Path, target: str, dialect: Dialect, **flags: Any) -> None:
    """What the model would have cost on DATA period by period, and whether renewing it pays. It needs --time."""
    from costopt.estimators.backtest import backtest as run

    plot, incumbent = flags["plot"], flags["incumbent"]
    if flags["time_order"] is None:
        raise click.UsageError("A backtest needs --time, the column that says when each row happened.")
    if plot is not None and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("--plot must end in .png, .svg or .pdf.")
    kind_of_output(flags["out"])
    check_study_flags(flags, data, flags["out"], plot)
    with open_table(data, dialect) as file:
        raise_problems(file.lacks([incumbent] if incumbent else [], "named by a flag"))
        rows, settings = read_file(file, target, flags | {"ignore": (*flags["ignore"], *filter(None, [incumbent]))})
        if incumbent:
            actions = bind(settings["costs"], rows["y"].unique().tolist()).actions
            rows["incumbent"] = respelt(file.read([incumbent], text=[incumbent])[incumbent], actions)
    periods = {"every": flags["every"], "start": flags["start"], "renew": flags["renew"] or "refit"}
    table = run(search_from(flags, **settings), **rows, **periods)
    if not flags["as_json"]:
        click.echo(_in_words(table))
    for path in [flags["out"]] * bool(flags["out"]) + [None] * flags["as_json"]:
        with table_writer(path, as_json=path is None) as write:
            write(table)
    if plot is not None:
        from costopt.reporting.plots import drawing, time_plots

        with atomic_write(plot) as stream:
            stream.write(drawing.render(time_plots.backtest(table), plot.suffix[1:].lower()))


def _in_words(table: pd.DataFrame) -> str:
    others = table.groupby("period")[["rows", *(name for name in OTHERS if name in table)]].first()
    costs = table.pivot(index="period", columns="renew", values="cost")[table.renew.unique()].join(others)
    shown = costs[["rows", *costs.columns.drop("rows")]].rename(columns=OTHERS).to_string(float_format=amount)
    means = "; ".join(f"{OTHERS.get(name, name)} {amount(cost)}" for name, cost in mean_costs(table).items())
    return f"Cost per row\n{shown}\nOver all the periods: {means}"
