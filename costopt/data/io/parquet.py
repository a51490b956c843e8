"""One Parquet file, read alike whether it stands alone or in a folder on Dask."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from costopt._base.tables import respelt_names

PARQUET = (".parquet", ".pq")
# A few megabytes at a time, but enough rows of a wide file that each column is worth a visit.
_CELLS_PER_CHUNK, _FEWEST_ROWS_PER_CHUNK = 500_000, 1_000


class ParquetFile:
    """Frames from it have each row's number, from 1, as their index. A stored index that has a name is a column."""

    def __init__(self, path: Path, wanted: Collection[str] = ()) -> None:
        self._path, self._cased = path, dict[str, str]()
        with self._opened() as file:
            schema, groups = file.schema_arrow, [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        self.group_bytes = [group.total_byte_size for group in groups]
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
        # pandas stores consecutive ids as a range in the metadata, which goes stale if another tool drops rows.
        indexes = [one for one in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(one, dict)]
        named = {str(one["name"]): range(one["start"], one["stop"], one["step"]) for one in indexes if one["name"]}
        self.ranges = {name: ids for name, ids in named.items() if len(ids) == self._starts[-1] > 0}
        self._cased = respelt_names(list(self._frame(schema.empty_table(), 0)), wanted)
        self.names = list(self._frame(schema.empty_table(), 0))

    def read(self, names: Collection[str], groups: Sequence[int] | None = None) -> pd.DataFrame:
        """These columns, of all the row groups or of some consecutive ones."""
        with self._opened() as file:
            groups = range(file.num_row_groups) if groups is None else groups
            table = file.read_row_groups(groups, self._stored(file, names), use_pandas_metadata=True)
        return self._frame(table, self._starts[groups[0] if groups else 0])[list(names)]

    def chunks(self, names: Collection[str]) -> Iterator[pd.DataFrame]:
        start, size = 0, max(_CELLS_PER_CHUNK // len(self.names), _FEWEST_ROWS_PER_CHUNK)
        with self._opened() as file:
            for batch in file.iter_batches(size, columns=self._stored(file, names), use_pandas_metadata=True):
                table = pa.Table.from_batches([batch]).replace_schema_metadata(file.schema_arrow.metadata)
                yield self._frame(table, start)[list(names)]
                start += batch.num_rows

    def _opened(self) -> Any:
        # Spark's timestamps would be read as nanoseconds, which overflow after the year 2262.
        return pyarrow.parquet.ParquetFile(
            self._path, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )

    def _stored(self, file: Any, names: Collection[str]) -> list[str]:
        """At least one column, since a table of none has no rows."""
        return [
            name for name in file.schema_arrow.names if self._cased.get(name, name) in names
        ] or file.schema_arrow.names[:1]

    def _frame(self, table: Any, start: int) -> pd.DataFrame:
        frame = table.to_pandas(integer_object_nulls=True)  # As floats, long ids beside a null would be rounded.
        is_repeat = bool(set(frame.index.names) & {*frame.columns, *self.ranges})
        frame = frame.reset_index(drop=None in frame.index.names or is_repeat).rename(columns=str)
        for name in self.ranges.keys() - set(frame.columns):
            frame.insert(0, name, np.array(self.ranges[name][start : start + len(frame)], np.int64))
        return frame.rename(columns=self._cased).set_axis(range(start + 1, start + len(frame) + 1))
