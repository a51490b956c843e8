"""The report's plots of segments and of bands of risk."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from costopt.reporting.plots.drawing import BLUE, GREY, figure, label_rows, percent_tick, with_legend
from costopt.reporting.segmenting import segment_name


def bands(table: pd.DataFrame, colour: str) -> Figure:
    _, (panel,) = figure("Outcomes by band of risk")
    panel.bar(table.index, table.observed_rate, color=colour, alpha=0.3)
    panel.plot(table.index, table.observed_rate, "s", color=colour, label="observed")
    panel.plot(table.index, table.expected_rate, "x", color="black", label="expected")
    panel.plot(table.index, table.cumulative_capture, color=GREY, label="captured so far")
    panel.set(xlabel="Band, from the highest risk", xticks=table.index, ylim=(0, 1.03))
    panel.yaxis.set_major_formatter(percent_tick)
    return with_legend(panel)


def segments(table: pd.DataFrame, measure: str) -> Figure:
    canvas, (panel,) = figure("Decisions by segment")
    panel.barh(np.arange(len(table)), table[measure], color=np.where(table.small, GREY, BLUE).tolist())
    label_rows(panel, list(map(segment_name, table.index)))
    panel.xaxis.set_major_formatter(percent_tick)
    panel.set_xlabel("Share of the segment")
    return canvas
