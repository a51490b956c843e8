"""How a value is kept out of a saved model, where the model must still know it again."""

import hashlib
import re

import numpy as np

# Phone, card and account numbers have nine digits or more, perhaps with a mark between some of them.
LONG_NUMBER = re.compile(r"\d(?:[ ()./-]{0,2}\d){8,}")


def digest(text: str) -> str:
    """Its 24 bits tell a few thousand values apart, but fit far too many others to say which one it was."""
    return "#" + hashlib.blake2s(text.encode(errors="replace"), digest_size=3).hexdigest()


def without_long_numbers(text: str) -> str:
    """A number keeps its digest when a spreadsheet drops its leading zeros."""
    return LONG_NUMBER.sub(lambda number: digest(re.sub(r"\D", "", number[0]).lstrip("0")), text)


def blurred(value: float, spread: float) -> float:
    """A value of a column, rounded to about a hundredth of the column's spread so that it is nobody's own."""
    if not 0 < spread < np.inf:
        return float(f"{value:.3g}")
    return round(float(value), 1 - int(np.floor(np.log10(spread))))
