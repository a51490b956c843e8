"""A text file as lines, and the blocks of rows that its two readers make of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from costopt._base.arrays import Ints

BYTE_ORDER_MARK = "\ufeff"  # Where files were joined, one may begin any line.
MOST_LINES_NAMED = 5  # A message names so many faulty lines, which is enough to show their pattern.


class Block(NamedTuple):
    """Some consecutive rows of a file."""

    lines: Ints  # The line on which each row begins.
    columns: list[Any]  # An Arrow array for each column.


@dataclass(frozen=True)
class TextFile:
    """A file on disk, with its encoding. `shown` names it in messages."""

    path: Path
    shown: str
    encoding: str

    @contextmanager
    def lines_after(self, n_lines: int) -> Iterator[Iterator[str]]:
        """Open the file below its first `n_lines` lines. A wrong encoding is put into words wherever it is met."""
        try:
            with self._opened() as stream:
                yield (line.removeprefix(BYTE_ORDER_MARK) for line in islice(stream, n_lines, None))
        except UnicodeError:
            raise self._wrong_encoding() from None

    def _opened(self) -> TextIO:
        try:
            return self.path.open(encoding=self.encoding, newline="")
        except LookupError:
            raise ValueError(f"There is no encoding called {self.encoding!r}.") from None

    def first_lines(self, n_lines: int, n_skipped: int) -> list[str]:
        """Up to `n_lines` lines, from below the first `n_skipped`."""
        with self.lines_after(n_skipped) as stream:
            lines = list(islice(stream, n_lines))
        # In UTF-16 each separator and line break has a zero byte, so read as UTF-8 it has a NUL in every line.
        if lines and all("\0" in line for line in lines):
            raise self._wrong_encoding()
        return lines

    def _wrong_encoding(self) -> ValueError:
        return ValueError(
            f"{self.shown} is not {self.encoding.removesuffix('-sig')} text. Name its encoding: from Excel "
            "on Windows, that is usually --encoding cp1252 or --encoding utf-16."
        )
