"""Names and values, written so that MLflow takes them and shows them well."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from costopt.decisions.rule import THRESHOLD_PREFIX, Rule
from costopt.tracking.runs.run_data import EXACT_PARAMS

LONGEST_VALUE = 5_000  # MLflow takes 6,000 characters in a param, and 8,000 in a tag. This is within both.
_LONGEST_KEY = 200  # MLflow takes 250 characters. The rest is room for a prefix and a digest.
# A sign of two characters must be replaced before the signs that it is made of.
_WORD_FOR_SIGN = {
    "<=": "at_most",
    "≤": "at_most",
    ">=": "at_least",
    "≥": "at_least",
    "<": "below",
    ">": "above",
    "+": "plus",
    "%": "percent",
    "=": "equals",
    "&": "and",
}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
# A dot is kept only before a digit, since MLflow refuses a key that reads like a relative path.
_REFUSED_IN_KEY = re.compile(r"[^\w\-. ]|\.(?!\d)")
_UNDERSCORES_AND_SPACES = re.compile(r" *_[_ ]*")


def key(name: str) -> str:
    """A name as MLflow takes it for a param, a metric or a tag. One bad key would make it refuse a whole batch.

    Signs become words, so that `<30` still names its class.
    """
    words = _NOT_ASCII.sub(_stand_in_if_marked, unicodedata.normalize("NFC", name))
    for sign, word in _WORD_FOR_SIGN.items():
        words = words.replace(sign, f"_{word}_")
    safe_name = _REFUSED_IN_KEY.sub("_", words)[:_LONGEST_KEY].strip()
    if safe_name == name:
        return name
    return _UNDERSCORES_AND_SPACES.sub("_", safe_name).strip("_")


def _stand_in_if_marked(match: re.Match[str]) -> str:
    """The word itself, or "label_" and a short hash if it has vowel marks.

    MLflow refuses such marks, and without them a Hindi or Thai word would read as another.
    """
    word = match[0]
    has_marks = any(unicodedata.category(letter).startswith("M") for letter in word)
    if has_marks:
        return f"label_{digest(word, 6)}"
    return word


def label_keys(labels: Iterable[Any]) -> dict[str, str]:
    """A distinct key for each label, by the label's text. A key that would be empty or shared gets a digest too."""
    plain_keys = {str(label): key(str(label)) for label in labels}
    n_sharing = Counter(plain_keys.values())
    keys = {}
    for label, plain_key in plain_keys.items():
        is_distinct = plain_key != "" and n_sharing[plain_key] == 1
        if plain_key == label or is_distinct:
            keys[label] = plain_key
        else:
            keys[label] = f"{plain_key}_{digest(label, 6)}"
    return keys


def short(value: Any) -> str:
    """A value as a param or a tag shows it: a float to four digits, and all else cut to the longest length."""
    if isinstance(value, float):
        return repr(float(f"{value:.4g}"))
    text = value if isinstance(value, str) else _as_json(value)
    return text[:LONGEST_VALUE]


def as_params(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """The values as short texts, under keys that MLflow takes."""
    return {prefix + safe_key: short(values[name]) for name, safe_key in label_keys(values).items()}


def exact_params_tag(settings: Mapping[str, Any]) -> dict[str, str]:
    """The tag that holds the settings unrounded, or no tag if they are too long for one."""
    text = _as_json(settings)
    if len(text) > LONGEST_VALUE:
        return {}
    return {EXACT_PARAMS: text}


def keyed_by_label(prefix: str, labels: Iterable[Any], values: Mapping[Any, Any]) -> dict[str, Any]:
    """Values by label, under keys such as `recall_bad`. Those that are None are left out."""
    keys = label_keys(labels)
    return {prefix + keys[str(label)]: value for label, value in values.items() if value is not None}


def thresholds_of(rule: Rule | None) -> list[float] | None:
    """Each class's threshold, or None if there is no rule, as under MetaCost."""
    if rule is None:
        return None
    return rule.thresholds.tolist()


def with_thresholds(settings: Mapping[str, Any], classes: Any, thresholds: Sequence[float] | None) -> dict[str, Any]:
    """The settings, with every class's threshold in place of those that were searched.

    Each class's threshold then has the same key on every run.
    """
    if thresholds is None:
        return dict(settings)
    other_settings = {name: value for name, value in settings.items() if not name.startswith(THRESHOLD_PREFIX)}
    threshold_by_class = dict(zip(classes, thresholds, strict=True))
    return other_settings | keyed_by_label(THRESHOLD_PREFIX, classes, threshold_by_class)


def thresholds_in(params: Mapping[str, Any]) -> dict[str, float]:
    """Those of the params that are thresholds, as numbers."""
    return {name: float(value) for name, value in params.items() if name.startswith(THRESHOLD_PREFIX)}


def as_markdown(text: str) -> str:
    """The text on one line, with nothing that would be read as markup.

    MLflow shows a needless backslash, so only a few characters get one.
    """
    line = escape(" ".join(text.split()), quote=False)
    return re.sub(r"([\\`*_\[\]])", r"\\\1", line)


def digest(value: Any, length: int) -> str:
    """The first `length` digits of a hash of the value's JSON."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:length]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
