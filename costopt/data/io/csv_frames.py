"""From a text file's blocks to frames. Each frame has its rows' lines as its index."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from costopt._base.arrays import Floats
from costopt._base.numbers import NumberFormat, matches
from costopt.data.io.csv import CsvFile
from costopt.data.schema.type_inference import floats_if_plain


def text_chunks(file: CsvFile, positions: Mapping[str, int]) -> Iterator[pd.DataFrame]:
    """A frame of text for each block. `positions` has the wanted columns' names and their places in the file."""
    for block in file.blocks():
        columns = {name: _joined_text([block.columns[position]]) for name, position in positions.items()}
        yield pd.DataFrame(columns, index=block.lines)


def whole_frame(
    file: CsvFile, positions: Mapping[str, int], text_names: Collection[str], source: NumberFormat
) -> pd.DataFrame:
    """One frame of all the rows. A column of plain numbers is held as floats, unless it is among `text_names`.

    `positions` has the wanted columns' names and their places in the file. `source` is the format of its numbers, as
    far as the flags and its separator tell.
    """
    has_decimal_points = source.decimal == "." or (source.decimal is None and source.separator == ",")
    text_names = set(text_names)
    float_positions = []
    if has_decimal_points:
        float_positions = _with_fractions(file, {positions[name] for name in positions if name not in text_names})

    pieces: dict[str, list[Any]] = {name: [] for name in positions}
    lines = []
    must_read_again = False
    for block in file.blocks(float_positions):
        lines.append(block.lines)
        for name, position in positions.items():
            cells = block.columns[position]
            if name not in text_names:
                numbers = _plain_numbers(cells, has_decimal_points)
                if numbers is not None:
                    pieces[name].append(numbers)
                    continue
                text_names.add(name)
                if pieces[name]:  # Its earlier blocks were taken for numbers, and their text is gone.
                    must_read_again = True
            pieces[name].append(cells)

    if not lines:
        return pd.DataFrame(columns=list(positions))
    if must_read_again:  # This time all the columns of text are known from the start.
        pieces.clear()
        return whole_frame(file, positions, text_names, source)

    columns = {}
    for name, position in positions.items():
        join = _joined_text if name in text_names else np.concatenate
        column = join(pieces.pop(name))  # Each column's pieces are freed before the next is joined.
        # A separator at the end of each line gives a column without a name or a cell, which is left out.
        if file.names[position] or not pd.isna(column).all():
            columns[name] = column
    return pd.DataFrame(columns, index=np.concatenate(lines), copy=False)


def _with_fractions(file: CsvFile, positions: Collection[int]) -> list[int]:
    """The positions, among these, of the columns whose first cells are plain numbers, not all of them whole.

    Such a column holds no codes, so Arrow may read it as floats.
    """
    float_positions = []
    for position, cells in enumerate(file.first_cells):
        values = floats_if_plain(cells) if position in positions else None
        if values is not None and (values % 1 > 0).any():
            float_positions.append(position)
    return float_positions


def _plain_numbers(cells: Any, has_decimal_points: bool) -> Floats | None:
    """A block's cells as floats, or None if they must stay text."""
    if cells.type == pa.float64():
        return np.asarray(cells)
    # Where a point may be no decimal mark, the schema settles that from all the cells.
    if not has_decimal_points and matches(cells, r"\.").any():
        return None
    return floats_if_plain(cells)


def _joined_text(arrays: list[Any]) -> Any:
    """Arrow arrays of text as one column for pandas."""
    return pd.arrays.ArrowStringArray(pa.chunked_array(arrays, pa.string()).cast(pa.large_string()))
