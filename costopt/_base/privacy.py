"""How a value is kept out of a saved model, where the model must still know it again."""

import hashlib
import re

import numpy as np

# Phone, card and account numbers have nine digits or more, perhaps with a mark between some of them.
LONG_NUMBER = re.compile(r"\d(?:[ ()./-]{0,2}\d){8,}")


def digest(text: str) -> str:
    """A short hash that stands for the text.

    Its 24 bits tell a few thousand values apart, but fit far too many others to say which one it was.
    """
    return "#" + hashlib.blake2s(text.encode(errors="replace"), digest_size=3).hexdigest()


def without_long_numbers(text: str) -> str:
    """The text with each long number replaced by its digest."""
    return LONG_NUMBER.sub(_digest_of_number, text)


def _digest_of_number(number: re.Match[str]) -> str:
    digits = re.sub(r"\D", "", number[0])
    # A number must keep its digest when a spreadsheet drops its leading zeros.
    return digest(digits.lstrip("0"))


def blurred(value: float, spread: float) -> float:
    """Round a value of a column, so that it is nobody's own.

    The step is the power of ten that lies between a hundredth and a tenth of the column's spread. Without a usable
    spread, three significant digits are kept.
    """
    if not 0 < spread < np.inf:
        return float(f"{value:.3g}")
    decimals = 1 - int(np.floor(np.log10(spread)))
    return round(float(value), decimals)


def blurred_range(lowest: float, highest: float) -> tuple[float, float]:
    """A column's range, widened by up to a hundredth to round numbers, which hide the last digits of its ends.

    20,013.57 to 59,871.2 becomes 20,000 to 59,900. An end that is round already may stay, and so does a constant.
    """
    spread = highest - lowest
    return -_rounded_up(-lowest, spread), _rounded_up(highest, spread)


def _rounded_up(value: float, spread: float) -> float:
    """Round the value up, in steps of at most a hundredth of it and of the spread.

    If either of those is 0, the value stays as it is.
    """
    size = min(abs(value), spread)
    if not size:
        return float(value)
    step = 10 ** (np.floor(np.log10(size)) - 2)
    return float((np.floor(value / step) + 1) * step)
