"""Fitting a user's labels into the room that a plot has, in any script. Room is counted in Latin letters."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from matplotlib.font_manager import FontProperties, findfont, get_font

_JOINERS = "\u200c\u200d"  # Unseen, but part of the spelling in Persian and in Indian scripts.
_LEFT_TO_RIGHT = "\u200e"  # An unseen mark that keeps an arrow from being drawn as part of right-to-left text.
_BREAKS = " _-"  # A line may end after one of these.


def fitted(labels: Iterable[Any], across: int, most_lines: int = 2) -> list[str]:
    """The labels in lines of width `across`, all different, and escaped so that Matplotlib shows them literally.

    One that is too long keeps its start, and its end or what sets it apart. Any that are still alike are numbered.
    """
    texts = [_printable(str(label)) for label in labels]
    short_texts = [_shortened(text, len(text), across, most_lines) for text in texts]
    clashes = [text for text, count in Counter(short_texts).items() if count > 1]
    for clash in clashes:
        positions = [position for position, text in enumerate(short_texts) if text == clash]
        n_shared = len(os.path.commonprefix([texts[position] for position in positions]))
        for position in positions:
            # Ending each a little after the start that they share keeps the part in which they differ.
            short_texts[position] = _shortened(texts[position], n_shared + across // 2, across, most_lines)
    return [text.replace("$", r"\$") for text in _numbered_if_alike(short_texts)]


def pair_labels(pairs: Iterable[tuple[Any, Any]], across: int) -> list[str]:
    """Each pair as "first → second". The two are fitted apart, and the arrow keeps its sense in any script."""
    text_pairs = [(str(first), str(second)) for first, second in pairs]
    texts = list(dict.fromkeys(text for pair in text_pairs for text in pair))
    short_texts = dict(zip(texts, fitted(texts, across - len("→ ")), strict=True))
    labels = []
    for first, second in text_pairs:
        if is_right_to_left(first + second):
            arrow = f"\n{_LEFT_TO_RIGHT}→ "
        elif width(first + second) > across - len(" → "):
            arrow = "\n→ "
        else:
            arrow = " → "
        labels.append(short_texts[first] + arrow + short_texts[second])
    return labels


def is_right_to_left(text: str) -> bool:
    """Whether the text has any letter of a script such as Arabic or Hebrew."""
    return not text.isascii() and any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)


def width(text: str) -> int:
    """The room that a text takes, in Latin letters."""
    if text.isascii():
        return len(text)
    font = get_font(findfont(FontProperties()))
    total = 0
    for letter in text:
        is_wide = unicodedata.east_asian_width(letter) in ("W", "F")
        is_missing_from_font = font.get_char_index(ord(letter)) == 0  # Matplotlib lays out a wide box in its place.
        if is_wide or is_missing_from_font:
            total += 2
        elif not unicodedata.combining(letter):
            total += 1
    return total


def _printable(text: str) -> str:
    """The text with a space in place of each character that cannot be shown, such as a tab or a line's end."""
    letters = list(text)
    for position, letter in enumerate(letters):
        if not letter.isprintable() and letter not in _JOINERS:
            letters[position] = " "
    return "".join(letters)


def _numbered_if_alike(texts: list[str]) -> list[str]:
    """The texts, with its place in the list written under each one that occurs more than once."""
    counts = Counter(texts)
    numbered = []
    for place, text in enumerate(texts, start=1):
        if counts[text] > 1:
            text += f"\n({place})"
        numbered.append(text)
    return numbered


def _shortened(text: str, end: int, across: int, most_lines: int) -> str:
    """The text in at most `most_lines` lines of width `across`.

    If it needs more, only its first `end` letters are used, and "…" replaces as much of their middle as it must. So
    "customer_lifetime_value" may become "cust…_value".
    """
    lines = _wrapped(text, across)
    if len(lines) <= most_lines:
        return "\n".join(lines)
    kept_text = text[:end]
    ending = "…" if end < len(text) else ""
    most_letters = min(across * most_lines, len(kept_text) - 1)
    for n_letters in range(most_letters, 1, -1):
        n_first = n_letters * 2 // 5  # The end gets the larger part, since it is what sets alike labels apart.
        n_last = n_letters - n_first
        lines = _wrapped(f"{kept_text[:n_first]}…{kept_text[-n_last:]}{ending}", across)
        if len(lines) <= most_lines:
            break
    return "\n".join(lines)


def _wrapped(text: str, across: int) -> list[str]:
    """The text in lines of width `across`. They end between words where they can."""
    full_lines = []
    line = ""
    for syllable in _syllables(text):
        if line and width(line + syllable) > across:
            end = _end_of_line(line, syllable)
            full_lines.append(line[:end].rstrip())
            line = line[end:]
        line += syllable
        if full_lines:
            line = line.lstrip()
    return [*full_lines, line]


def _end_of_line(line: str, next_syllable: str) -> int:
    """Where to end a line that has no room for the next syllable: after its last whole word, if it has one."""
    last_break = max(line.rfind(mark) for mark in _BREAKS)
    if next_syllable == " " or last_break < 0:
        return len(line)
    return last_break + 1


def _syllables(text: str) -> list[str]:
    """Each letter with its marks, such as Hindi's vowel signs, which cannot begin a line."""
    syllables: list[str] = []
    for letter in text:
        if syllables and unicodedata.category(letter).startswith("M"):
            syllables[-1] += letter
        else:
            syllables.append(letter)
    return syllables
