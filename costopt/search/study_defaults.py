"""What differs between the study formats. A stored study goes on with the defaults that it began with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class StudyDefaults:
    """`bins` is XGBoost's `max_bin` from each number of rows on. Finer bins cost time, and need rows to pay."""

    version: int
    bins: Mapping[int, int]
    types_by_dtype: bool = False  # Numbers are known by their dtype alone, and all else is read as it is written.
    reads_as_1_1: bool = False  # Unclear marks are guessed, and a named zone's hours are all in summer time.
    first_looks: bool = True
    quick_bags: bool = True
    models_time: bool = True  # Without this, `time` only orders the folds.
    compares_costs: bool = True  # Without this, the smoothed score picks the winner and is a pruned trial's value.
    hastens_large_tables: bool = True  # By stricter pruning, and by sampling the folds.


LATEST = StudyDefaults(3, {0: 64, 8_000: 128, 100_000: 256})
_SECOND = replace(LATEST, version=2, models_time=False, compares_costs=False, reads_as_1_1=True)
_FIRST = replace(
    _SECOND,
    version=1,
    bins={0: 64, 8_000: 256},
    types_by_dtype=True,
    first_looks=False,
    quick_bags=False,
    hastens_large_tables=False,
)


def defaults_of(spec: Mapping[str, Any] | None) -> StudyDefaults:
    """Those of a stored study's spec, or of a new study if there is none."""
    return {one.version: one for one in (_FIRST, _SECOND, LATEST)}[spec["format_version"]] if spec else LATEST
