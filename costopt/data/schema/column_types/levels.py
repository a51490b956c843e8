"""One text for each value, by which cells are matched with a column's levels and marks."""

import re
import unicodedata
from datetime import datetime, time
from numbers import Real
from typing import Any

# With at most 300 digits, a whole number is within the range of a float.
_NUMBER = re.compile(r"[-+]?(\d{1,300}(\.\d*)?|\.\d+)([eE][-+]?\d+)?|-?inf")


def level_text(value: Any) -> str:
    """The text by which a value matches a level.

    3, 3.0 and "3" get one text, so they are one level however they travelled. "03" is another.
    """
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value))  # type: ignore[call-overload]
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time():
        return value.date().isoformat()
    # An accent may be a character of its own, as macOS writes it.
    text = unicodedata.normalize("NFC", str(value))
    if text.lower() in ("true", "false"):
        return text.lower()
    return text


def trimmed_level(value: Any) -> str:
    """The same as `level_text`, without any spaces around a string."""
    if isinstance(value, str):
        return level_text(value.strip())
    return level_text(value)


def number_in(text: str) -> float | None:
    """The number that this text spells, or None. A whole number is an int, and so keeps all its digits."""
    if not _NUMBER.fullmatch(text):
        return None
    if text.lstrip("+-").isdigit():
        return int(text)
    return float(text)
