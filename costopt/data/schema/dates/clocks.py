"""Time zones and the calendar."""

from bisect import bisect_left
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cache
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt.data.schema.dates.reading import Instants

ZONE_YEARS = (1900, 2099)  # The first and the last year for which a zone's changes are listed.
# Those years as seconds since 1970, in steps of six days. No zone has changed its clock twice within one step.
_ZONE_SECONDS = range(-2_208_988_800, 4_102_444_800, 6 * 86_400)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_DAYS_BEFORE_1970 = 719_468  # Since 1 March of the year 0.
_DAYS_IN_AN_ERA = 146_097  # The calendar repeats every 400 years.


def zone_named(name: str | None) -> Any:
    """The time zone with a name such as "Europe/Paris", or with an offset such as "+02:00". None gives None."""
    if name is None:
        return None
    if name == "UTC":
        return UTC
    if name[0] in "+-":
        return time.fromisoformat(f"00:00{name}").tzinfo
    return ZoneInfo(name)


def in_utc(instants: Instants, zone: tzinfo | None) -> NDArray[np.datetime64]:
    """Each time in UTC: as it was written, in `instants.clock`, less its offset in seconds.

    An offset of NaN marks a time without a zone. That is taken to be in `zone`, or in UTC if that is None.
    """
    if zone is None and np.isnan(instants.offsets).all():
        return instants.clock
    offsets = instants.offsets.copy()
    if zone is not None:
        lacks_zone = np.isnan(offsets) & ~np.isnat(instants.clock)
        offsets[lacks_zone] = [_in_seconds(zone.utcoffset(moment)) for moment in instants.clock[lacks_zone].tolist()]
    return instants.clock - np.nan_to_num(offsets).astype("timedelta64[s]")


def _in_seconds(offset: timedelta | None) -> float:
    return 0.0 if offset is None else offset.total_seconds()


@cache
def zone_changes(name: str) -> tuple[Floats, Floats]:
    """The moments at which a zone's clock changes, in seconds since 1970, and its offsets from UTC, in seconds.

    There is one offset more than there are changes, since the first holds before any change.
    """
    zone = ZoneInfo(name)

    def offset_at(seconds: int) -> float:
        moment = _EPOCH + timedelta(seconds=seconds)
        return _in_seconds(moment.astimezone(zone).utcoffset())

    def has_changed_by(seconds: int) -> bool:
        return offset_at(seconds) != offsets[-1]

    changes = []
    offsets = [offset_at(_ZONE_SECONDS[0])]
    for start, end in pairwise(_ZONE_SECONDS):
        if has_changed_by(end):
            changes.append(start + bisect_left(range(start, end), True, key=has_changed_by))
            offsets.append(offset_at(end))
    return np.array(changes, float), np.array(offsets)


def month_and_day(days: Any) -> tuple[Any, Any]:
    """The month and the day of the month, so many days after 1 January 1970.

    It uses arithmetic alone, so that ONNX can do it too. The method is Howard Hinnant's `civil_from_days`. Years are
    counted from March, which puts the leap day last, in eras of 400 years.
    """
    since_year_zero = days + _DAYS_BEFORE_1970
    day_of_era = since_year_zero - _DAYS_IN_AN_ERA * np.floor(since_year_zero / _DAYS_IN_AN_ERA)
    # There is a leap day every 4 years, but none every 100, and yet one every 400.
    without_leap_days = (
        day_of_era - np.floor(day_of_era / 1_460) + np.floor(day_of_era / 36_524) - np.floor(day_of_era / 146_096)
    )
    year_of_era = np.floor(without_leap_days / 365)
    day_of_year = day_of_era - (365 * year_of_era + np.floor(year_of_era / 4) - np.floor(year_of_era / 100))
    # From March on, every five months have 153 days.
    months_since_march = np.floor((5 * day_of_year + 2) / 153)
    day = day_of_year - np.floor((153 * months_since_march + 2) / 5) + 1
    month = months_since_march + 3 - 12 * np.floor((months_since_march + 2) / 12)
    return month, day
