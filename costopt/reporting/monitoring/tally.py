"""New rows by period, in bounded memory: exact totals, and random samples for all else."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from costopt._base.arrays import Floats, Ints
from costopt._base.tables import CellError, Table, column_names
from costopt.data.schema.column_types import RawColumn
from costopt.decisions.rule import expected_costs
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts, Prediction

UNKNOWN = -1  # In place of a class's position, where the outcome is not yet known.


@dataclass(frozen=True, eq=False)
class Rows:
    """Each row has a random key, so that the lowest keys are a random sample of all the rows so far."""

    sample: Sample
    decisions: Ints
    times: Floats
    keys: Floats
    table: pd.DataFrame

    def __getitem__(self, at: Any) -> "Rows":
        return Rows(self.sample.rows(at), self.decisions[at], self.times[at], self.keys[at], self.table.iloc[at])

    def __len__(self) -> int:
        return len(self.keys)

    def sampled(self, most: int, earlier: "Rows | None") -> "Rows":
        rows = self[np.sort(np.argsort(self.keys)[:most])] if len(self) > most else self
        if earlier is None:
            return rows
        both = earlier, rows
        arrays = (np.concatenate([vars(one)[name] for one in both]) for name in ("decisions", "times", "keys"))
        table = pd.concat([one.table for one in both], ignore_index=True)
        return Rows(Sample.joined([one.sample for one in both]), *arrays, table).sampled(most, None)  # type: ignore[call-arg]


@dataclass
class Tally:
    """One period. `some` is a sample of all its rows, and `known` of those with an outcome."""

    model: ModelParts
    most_rows: int
    most_known: int
    n_rows: int = 0
    n_known: int = 0
    first: float = np.inf
    last: float = -np.inf
    totals: Any = 0.0  # Weighted: of the expected cost, and then of each action's rows.
    some: Any = None
    known: Any = None
    unreadable: dict[str, str] = field(default_factory=dict)

    @property
    def means(self) -> Floats:
        return self.totals / self.totals[1:].sum()

    def add(self, table: Table, y: Ints, weights: Floats, times: Floats, keys: Floats) -> None:
        table, found = self._decided(table)
        expected = expected_costs(found.proba, found.costs)[np.arange(len(y)), found.decisions]
        self.totals += np.append(weights @ expected, np.bincount(found.decisions, weights, found.costs.shape[-1]))
        self.first, self.last = min(self.first, times.min()), max(self.last, times.max())
        self.n_rows, self.n_known = self.n_rows + len(y), self.n_known + int((y != UNKNOWN).sum())
        sample, nothing = (
            Sample(y, found.proba, found.costs, weights, context=found.context),
            pd.DataFrame(index=range(len(y))),
        )
        frame = table if isinstance(table, pd.DataFrame) else nothing
        self.some = Rows(sample, found.decisions, times, keys, frame).sampled(self.most_rows, self.some)
        self.known = Rows(sample, found.decisions, times, keys, nothing)[y != UNKNOWN].sampled(
            self.most_known, self.known
        )

    def _decided(self, table: Table) -> tuple[Table, Prediction]:
        """Cells that `predict` would refuse are noted and count as missing, since a broken feed is what is sought."""
        if not isinstance(table, pd.DataFrame):
            return table, self.model.decide(table)
        table = table.set_axis(column_names(table), axis=1).reset_index(drop=True)
        try:
            return table, self.model.decide(table)
        except ValueError:
            schema, priced = self.model.schema, list(map(str, self.model.costs.columns))
            names = [name for name in (*schema.required, *priced) if name in table]
            table = table.assign(**{name: self._readable(name, table[name], name in priced) for name in names})
            return table, self.model.decide(table)

    def _readable(self, name: str, cells: pd.Series, is_cost: bool) -> pd.Series:
        schema, averages = self.model.schema, self.model.averages
        if not is_cost and isinstance(schema.by_name[name], RawColumn):
            return cells
        try:
            values = schema.numbers(name).floats(cells, True) if is_cost else schema.by_name[name].parse(cells)
        except ValueError as error:
            self.unreadable.setdefault(name, str(error))
            is_wrong = cells.index.isin(error.cells.index) if isinstance(error, CellError) else cells.notna()
            return self._readable(name, cells.astype(object).mask(is_wrong), is_cost)
        if not (is_wrong := ~np.isfinite(values) if is_cost else np.isinf(values.astype(float))).any():
            return cells
        what = "is a cost, and has no finite number" if is_cost else "is infinite"
        self.unreadable.setdefault(name, f"The column {name!r} {what} in some rows, which predict refuses.")
        return pd.Series(np.where(is_wrong, averages.shares @ averages.means[name] if is_cost else np.nan, values))
