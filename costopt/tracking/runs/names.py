"""Keys and short values for MLflow's tables."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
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
