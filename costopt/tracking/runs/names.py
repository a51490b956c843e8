"""Keys and short values for MLflow's tables."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

LONGEST_VALUE = 5_000
_SIGNS = {"<=": "at_most", "≤": "at_most", ">=": "at_least", "≥": "at_least", "<": "below", ">": "above"}
_SIGNS |= {"+": "plus", "%": "percent", "=": "equals", "&": "and"}


def digest(value: Any, length: int) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:length]


def key(name: str) -> str:
    """One bad key makes MLflow refuse a whole batch. Signs become words, so that `<30` still names its class."""
    words = unicodedata.normalize("NFC", name)
    for sign, word in _SIGNS.items():
        words = words.replace(sign, f"_{word}_")
    safe = re.sub(r"[^\w\-. ]|\.(?!\d)", "_", words)[:200].strip()
    return name if safe == name else re.sub(r" *_[_ ]*", "_", safe).strip("_")


def label_keys(labels: Iterable[Any]) -> dict[str, str]:
    """By each label's text. Labels that would share a key get a digest too."""
    keys = {str(label): key(str(label)) for label in labels}
    counts = Counter(keys.values())
    return {
        label: own if own == label or (own and counts[own] == 1) else f"{own}_{digest(label, 6)}"
        for label, own in keys.items()
    }


def short(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(f"{value:.4g}"))
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))[:LONGEST_VALUE]


def costs_in_words(stored: Mapping[str, Any]) -> str:
    """From the costs' JSON. With two classes, the positive one is that whose mistakes cost more, or else the second."""
    cells = [[_cell(one) for one in row] for row in stored["values"]]
    classes, actions = stored["classes"], stored["actions"]
    if len(classes) != 2 or actions != classes:
        rows = "; ".join(f"{label}: {', '.join(row)}" for label, row in zip(classes, cells, strict=True))
        return f"{rows} (for {', '.join(map(str, actions))})"
    misses = [stored["values"][true][1 - true] for true in (0, 1)]
    sizes = [float("inf") if isinstance(miss, dict) else miss for miss in misses]
    yes = int(sizes[1] >= sizes[0])
    named = {"fn": cells[yes][1 - yes], "fp": cells[1 - yes][yes], "tp": cells[yes][yes], "tn": cells[1 - yes][1 - yes]}
    shown = ", ".join(f"{name} {cell}" for name, cell in named.items() if cell != "0" or name[0] == "f")
    return f"{shown} (positive: {classes[yes]})"


def _cell(cell: Any) -> str:
    if not isinstance(cell, dict):
        return f"{cell:.10g}"
    times, plus = "" if cell["times"] == 1 else f"{cell['times']:g} × ", f" {cell['plus']:+g}" if cell["plus"] else ""
    return f"{times}{cell['name']}{plus}"


def constraints_in_words(stored: Iterable[Mapping[str, Any]]) -> str:
    kinds = {
        "MinRecall": "recall of {} ≥ {:g}",
        "MinPrecision": "precision of {} ≥ {:g}",
        "MaxRate": "rate of {} ≤ {:g}",
    }
    words = [
        kinds[one["kind"]].format(one.get("label", one.get("action")), one["value"])
        + (f" by {', '.join(map(str, one['actions']))}" if one.get("actions") else "")
        + (f" ({one['confidence']:.0%} sure)" if one.get("confidence") else "")
        for one in stored
    ]
    return "; ".join(words) or "none"
