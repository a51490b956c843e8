"""Numbers as people write them."""

import numpy as np

_PLAIN = 1e-9, 1e15  # Outside these, zeros are harder to count than an exponent is to read.


def significant(value: float, digits: int, thousands: str = ",") -> str:
    """To so many digits, but with all of the whole part, and with no exponent or trailing zeros."""
    if not _PLAIN[0] <= abs(value) < _PLAIN[1]:
        return f"{value + 0.0:.{digits}g}"
    decimals = max(digits - 1 - int(np.floor(np.log10(abs(value)))), 0)
    text = f"{value:{thousands}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def as_stated(value: float) -> str:
    """Every digit that a user could have typed."""
    return significant(value, 15, "")
