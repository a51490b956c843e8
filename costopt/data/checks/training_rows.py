"""What a model keeps to recognise the rows that it trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from costopt._base.tables import Table
from costopt.data.checks.repeats import HashedRows
from costopt.data.checks.row_hashes import Hashes, row_hashes
from costopt.data.schema.schema import Schema

_MOST_KEPT = 32_768  # 128 kB. Of a million training rows, any hundred still have three that are known.
_LEAST_SHARE = 0.01  # Fewer old rows lower a cost by less than a hundredth.
_STANDARD_ERRORS = 4  # Beyond the matches that chance explains.


def is_sampled(hashes: Hashes, n_rows: int) -> NDArray[np.bool_]:
    """The hash decides, so that every partition keeps the same rows, with all their copies."""
    return hashes <= np.uint64(min(2**64 * _MOST_KEPT // n_rows, 2**64 - 1))


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """32 bits of the hashes of some of `n_rows` rows. A training row has the chance `known` of being among `digests`,
    and a new row the chance `by_chance`.
    """

    digests: NDArray[np.uint32]
    n_rows: int
    known: float
    by_chance: float

    @classmethod
    def of(cls, rows: HashedRows) -> "TrainingRows | None":
        """None if rows are so often equal by chance that a match says nothing."""
        hashes, counts = np.unique(rows.hashes[is_sampled(rows.hashes, rows.n_rows)], return_counts=True)
        if rows.has_copies:
            known = counts.sum() / rows.n_rows
            by_chance = known * rows.chance
        else:
            # A row that came twice will come again, so only the others are kept. Good and Turing give their chance.
            hashes = hashes[counts == 1]
            known, by_chance = len(hashes) / rows.n_rows, 2 * np.count_nonzero(counts == 2) / rows.n_rows
        digests = np.sort(hashes.astype(np.uint32))
        return cls(digests, rows.n_rows, float(known), float(by_chance)) if known > 2 * by_chance else None

    def matches(self, schema: Schema, X: Table) -> NDArray[np.bool_]:
        return np.isin(row_hashes(schema, schema.select(schema.inputs.align(X))).astype(np.uint32), self.digests)

    def caution(self, n_matches: int, n_given: int, model: str = "the model") -> list[str]:
        chance = self.by_chance + 1 / self.n_rows + len(self.digests) / 2**32  # Never 0, though no row came twice.
        error = np.sqrt(n_given * chance * (1 + 2 * n_given / self.n_rows))  # That chance is itself a count.
        n_old = min(round((n_matches - n_given * self.by_chance) / (self.known - self.by_chance)), n_given)
        if n_matches <= n_given * chance + _STANDARD_ERRORS * error + 1 or n_old < _LEAST_SHARE * n_given:
            return []
        about = "About " * (self.known < 1 or self.by_chance > 0)
        return [
            f"{about}{n_old:,} of these {n_given:,} rows are among those that {model} was trained on, so it looks "
            "better and surer here than it will on new ones. Use only rows that were kept out of its training."
        ]

    def to_json(self) -> dict[str, Any]:
        return {"n_rows": self.n_rows, "known": self.known, "by_chance": self.by_chance}

    @classmethod
    def from_json(cls, stored: dict[str, Any], digests: bytes) -> "TrainingRows":
        found = cls(np.frombuffer(digests, "<u4"), stored["n_rows"], stored["known"], stored["by_chance"])
        if not (found.n_rows >= 1 and 0 <= found.by_chance < found.known <= 1):
            raise ValueError("training_rows is not valid")
        return found
