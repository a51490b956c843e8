"""The fast reader of delimited text. Arrow numbers no lines, so it serves only while each line is one whole row."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from costopt._base.numbers import matches
from costopt.data.io.text_file import Block, TextFile


@dataclass(frozen=True)
class ArrowReader:
    """Reads a file's rows with Arrow, about `block_bytes` at a time. It names the columns by their positions."""

    file: TextFile
    separator: str
    n_columns: int
    block_bytes: int
    na: Sequence[str]  # The user's marks for a missing value, which a column of floats may have.

    def blocks(self, n_lines_read: int, float_positions: Collection[int] = ()) -> Generator[Block, None, int | None]:
        """Yield the rows below line `n_lines_read`, up to the first block that Arrow cannot read or may have misread.

        Return how many of the file's lines are then read, so that another reader can go on, or None if all are. The
        columns at `float_positions` are floats, and the others are text.
        """
        types = {}
        for position in range(self.n_columns):
            types[str(position)] = pa.float64() if position in float_positions else pa.string()
        conversion = pyarrow.csv.ConvertOptions(column_types=types, null_values=["", "NA", *self.na])

        with suppress(pa.ArrowInvalid, UnicodeError):
            for batch in self._batches(n_lines_read, conversion):
                if any(_may_have_misread_quotes(column) for column in batch.columns):
                    return n_lines_read
                lines = n_lines_read + 1 + np.arange(len(batch))
                yield Block(lines, batch.columns)
                n_lines_read += len(batch)
            return None
        return n_lines_read

    def unchecked_columns(self, n_lines_read: int, positions: Sequence[int]) -> Iterator[list[Any]]:
        """Yield the text of only these columns, block by block. A row of the wrong width raises `ArrowInvalid`."""
        types = {str(position): pa.string() for position in positions}
        conversion = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types))
        for batch in self._batches(n_lines_read, conversion):
            yield batch.columns

    def _batches(self, n_lines_read: int, conversion: Any) -> Iterator[Any]:
        """Arrow's record batches of the rows below so many lines."""
        # Arrow skips a byte order mark itself, and is quickest when it need not decode.
        encoding = "utf8" if self.file.encoding == "utf-8-sig" else self.file.encoding
        names = [str(position) for position in range(self.n_columns)]
        reading = pyarrow.csv.ReadOptions(
            block_size=self.block_bytes, skip_rows=n_lines_read, column_names=names, encoding=encoding
        )
        # An empty line must count as a row, or the rows below it would get the wrong numbers.
        parsing = pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False)
        with self.file.path.open("rb") as stream:
            yield from pyarrow.csv.open_csv(stream, reading, parsing, conversion)


def is_ascii_without_spaces(text: Any) -> bool:
    """Whether the cells hold only ASCII, with no spaces or line breaks. One look at all their bytes tells that."""
    _, _, characters = text.buffers()
    if characters is None:
        return True
    # As signed bytes, all that lies beyond ASCII is negative.
    return bool((np.frombuffer(characters, np.int8) > ord(" ")).all())


def _may_have_misread_quotes(cells: Any) -> bool:
    """Whether any cell has a line break, or begins with spaces and a quotation mark.

    The line break may come of a stray quotation mark, and Arrow takes one that follows a space for plain text.
    """
    if cells.type != pa.string() or is_ascii_without_spaces(cells):
        return False
    # The pattern is slow, so two quick tests first rule out most cells.
    is_plain = pc.and_not(pc.ascii_is_printable(cells), pc.starts_with(cells, " "))
    other_cells = cells.filter(pc.invert(is_plain))
    return bool(matches(other_cells, r'[\r\n]|^ +"').any())
