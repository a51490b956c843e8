"""Users' labels as a plot shows them: wrapped to fit, and never shortened into each other."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from matplotlib.font_manager import FontProperties, findfont, get_font

_JOINERS = "\u200c\u200d"  # Unseen, but part of the spelling in Persian and in Indian scripts.
_LEFT_TO_RIGHT = "\u200e"


def is_right_to_left(text: str) -> bool:
    return not text.isascii() and any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)


def pair_labels(pairs: Iterable[tuple[Any, Any]], across: int) -> list[str]:
    """Each as "first → second". The two are fitted apart, and the arrow keeps its sense in any script."""
    pairs = [(str(first), str(second)) for first, second in pairs]
    labels = list(dict.fromkeys(label for pair in pairs for label in pair))
    shown, found = dict(zip(labels, fitted(labels, across - 2), strict=True)), []
    for first, second in pairs:
        is_reversed = is_right_to_left(first + second)
        space = "\n" if is_reversed or width(first + second) > across - 3 else " "
        found.append(f"{shown[first]}{space}{_LEFT_TO_RIGHT * is_reversed}→ {shown[second]}")
    return found


def width(text: str) -> int:
    """In Latin letters. A Japanese one takes two, and so does the box that Matplotlib lays out for one it lacks."""
    if text.isascii():
        return len(text)
    font = get_font(findfont(FontProperties()))
    return sum(
        2
        if unicodedata.east_asian_width(one) in "WF" or not font.get_char_index(ord(one))
        else not unicodedata.combining(one)
        for one in text
    )


def fitted(labels: Iterable[Any], across: int, most_lines: int = 2) -> list[str]:
    """For Matplotlib to show literally. One that is too long keeps its start, and its end or what sets it apart."""
    texts = ["".join(one if one.isprintable() or one in _JOINERS else " " for one in str(label)) for label in labels]
    shown = [_shortened(text, len(text), across, most_lines) for text in texts]
    for clash in [one for one, count in Counter(shown).items() if count > 1]:
        alike = [at for at, one in enumerate(shown) if one == clash]
        shared = len(os.path.commonprefix([texts[at] for at in alike]))
        for at in alike:
            shown[at] = _shortened(texts[at], shared + across // 2, across, most_lines)
    counts = Counter(shown)
    return [(one if counts[one] == 1 else f"{one}\n({at})").replace("$", r"\$") for at, one in enumerate(shown, 1)]


def _shortened(text: str, end: int, across: int, most_lines: int) -> str:
    if len(lines := _wrapped(text, across)) <= most_lines:
        return "\n".join(lines)
    kept, more = text[:end], "…" * (end < len(text))
    for size in range(min(across * most_lines, len(kept) - 1), 1, -1):
        start = size * 2 // 5
        if len(lines := _wrapped(f"{kept[:start]}…{kept[start - size :]}{more}", across)) <= most_lines:
            break
    return "\n".join(lines)


def _syllables(text: str) -> list[str]:
    """Each letter with its marks, such as Hindi's vowel signs, which cannot begin a line."""
    found: list[str] = []
    for letter in text:
        if found and unicodedata.category(letter).startswith("M"):
            found[-1] += letter
        else:
            found.append(letter)
    return found


def _wrapped(text: str, across: int) -> list[str]:
    lines = [""]
    for letter in _syllables(text):
        if width(lines[-1] + letter) > across and lines[-1]:
            at = len(lines[-1]) if letter == " " else max(map(lines[-1].rfind, " _-")) + 1 or len(lines[-1])
            lines[-1:] = lines[-1][:at].rstrip(), lines[-1][at:]
        lines[-1] = (lines[-1] + letter).lstrip() if len(lines) > 1 else lines[-1] + letter
    return lines
