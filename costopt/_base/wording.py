"""How messages word things: numbers as people write them, and advice for both Python and the command line."""

import math

# Without this attribute, Jupyter would typeset the text between two dollar signs.
NO_MATHEMATICS = 'class="tex2jax_ignore mathjax_ignore"'
# Outside this range, zeros are harder to count than an exponent is to read.
_LEAST_PLAIN = 1e-9
_MOST_PLAIN = 1e15


class Advice(str):
    """A text in Python's wording, which also holds the command line's wording in `in_flags`.

    Add it to other text with +, since an f-string would drop the second wording.
    """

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
    """Advice to leave a column out."""
    return Advice(f"pass ignore=[{name!r}]", f"pass --ignore {name!r}")


def column_type(name: str, kind: object) -> Advice:
    """The argument that states a column's kind."""
    assignment = f"{name}={kind}"
    return Advice(f"column_types={{{name!r}: {str(kind)!r}}}", f"--column-type {assignment!r}")


def in_flags(message: str | BaseException) -> str:
    """A text, an error or a warning, as the command line words it."""
    text = message
    if isinstance(message, BaseException) and message.args:
        text = message.args[0]
    if isinstance(text, Advice):
        return text.in_flags
    return str(message)


def significant(value: float, digits: int, thousands: str = ",") -> str:
    """A number to so many digits, but with all of its whole part: to three, 0.50012 is "0.5" and 12345.6 is "12,346".

    Only a tiny or a huge number gets an exponent.
    """
    if not _LEAST_PLAIN <= abs(value) < _MOST_PLAIN:
        return f"{value + 0.0:.{digits}g}"  # Adding zero turns -0 into 0.
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:{thousands}.{decimals}f}"
    if decimals == 0:
        return text
    return text.rstrip("0").rstrip(".")


def as_stated(value: float) -> str:
    """A number with every digit that a user could have typed."""
    return significant(value, 15, "")
