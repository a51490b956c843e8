"""How messages word things: numbers as people write them, and advice for both Python and the command line."""

import math

# Without this attribute, Jupyter would typeset the text between two dollar signs.
NO_MATHEMATICS = 'class="tex2jax_ignore mathjax_ignore"'
_PLAIN = 1e-9, 1e15  # Outside these, zeros are harder to count than an exponent is to read.


class Advice(str):
    """Python's wording, with the command line's in `in_flags`. Add it to other text with +: an f-string drops that."""

    in_flags: str

    def __new__(cls, in_python: str, in_flags: str = "") -> "Advice":
        advice = super().__new__(cls, in_python)
        advice.in_flags = in_flags
        return advice

    def __add__(self, other: str) -> "Advice":
        return Advice(f"{self}{other}", self.in_flags + in_flags(other))

    def __radd__(self, other: str) -> "Advice":
        return Advice(f"{other}{self}", in_flags(other) + self.in_flags)


COLUMN_TYPES = Advice("column_types", "--column-type")
NEW_STUDY = Advice("if_exists='new' or another study_name", "--new or another --name")


def pass_ignore(name: str) -> Advice:
    return Advice(f"pass ignore=[{name!r}]", f"pass --ignore {name!r}")


def column_type(name: str, kind: object) -> Advice:
    return Advice(f"column_types={{{name!r}: {str(kind)!r}}}", f"--column-type {f'{name}={kind}'!r}")


def in_flags(message: str | BaseException) -> str:
    """A text, an error or a warning, as the command line words it."""
    text = message.args[0] if isinstance(message, BaseException) and message.args else message
    return text.in_flags if isinstance(text, Advice) else str(message)


def significant(value: float, digits: int, thousands: str = ",") -> str:
    """To so many digits, but with all of the whole part, and with no exponent or trailing zeros."""
    if not _PLAIN[0] <= abs(value) < _PLAIN[1]:
        return f"{value + 0.0:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:{thousands}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def as_stated(value: float) -> str:
    """Every digit that a user could have typed."""
    return significant(value, 15, "")
