"""From a file's cells to typed columns: inferred for training, and as trained for prediction."""

import re
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from costopt.cli.reader import Dialect, File
from costopt.decisions.costs import CostMatrix
from costopt.decisions.labels import listed
from costopt.training.encoding import holds_numbers, level_text
from costopt.training.model import CostModel, parts_of

# Beside numbers these can only mean a missing value. In a column of text they stay text: NA may be Namibia.
_MISSING_NUMBERS = ("na", "n/a", "nan", "null", "none", "#n/a", "<na>")
_TRUTH = {"true": "1", "false": "0"}
_DRESSED_NUMBER = (
    r"[-+−(]?\s*[$€£¥]?\s*[-+−]?(?:\d[\d.,'’\s\u00a0\u202f]*|[.,]\d+)(?:[eE][-+]?\d+)?\s*(?:[%$€£¥]|[A-Z]{3})?[-)]?"
)
_DATE = (
    r"(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}"
    r"|[A-Za-z]{3,9} \d{1,2}, \d{4})(?:[T ]\d.*)?"
)


def as_text(file: File, name: str) -> pd.Series:
    cells = file.cells[name]
    return cells.mask(cells.isin(["", *file.dialect.na]))


def parse_numbers(text: pd.Series, dialect: Dialect) -> pd.Series:
    """NaN where a cell is no number as the dialect spells them."""
    decimal, thousands = re.escape(dialect.decimal), re.escape(dialect.thousands or "")
    whole = rf"(?:\d+|\d{{1,3}}(?:{thousands}\d{{3}})+)" if thousands else r"\d+"
    valid = text.str.fullmatch(
        rf"[-+]?(?:{whole}(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][-+]?\d+)?|(?i:[-+]?inf(?:inity)?)", na=False
    )
    plain = text.where(valid).str.replace(dialect.thousands or "\0", "").str.replace(dialect.decimal, ".")
    return plain.astype(float)


def training_columns(
    file: File, names: Collection[str], numbers: Collection[str], text: Collection[str]
) -> pd.DataFrame:
    """`numbers` and `text` name the columns whose type is known."""
    return pd.DataFrame({name: _training_column(file, name, name in numbers, name in text) for name in names})


def _training_column(file: File, name: str, is_number: bool, is_text: bool) -> pd.Series:
    cells = file.cells[name]
    if not file.is_text and (holds_numbers(cells) or cells.dtype != "str"):
        return cells.astype("category") if is_text else cells
    text = as_text(file, name)
    if is_text:
        return text
    present = text[~text.str.lower().isin(_MISSING_NUMBERS)].dropna()
    if is_number or present.empty:
        return _numbers(file, name) if is_number or text.isna().all() else text
    if present.str.fullmatch(_DATE).mean() > 0.5:
        raise ValueError(
            f"The column {name!r} holds dates, such as {present.iloc[0]!r}. "
            f"Turn them into numbers, or pass --ignore {name!r}."
        )
    if present.str.fullmatch(r"\d+").all() and present.str.fullmatch(r"0\d+").any():
        return text  # Codes such as 01 and 007.
    looks_numeric = present.str.fullmatch(_DRESSED_NUMBER) | parse_numbers(present, file.dialect).notna()
    if looks_numeric.mean() > 0.5 or looks_numeric[~present.duplicated()].mean() > 0.8:
        return _numbers(file, name, f" If it holds categories, pass --text {name!r}.")
    return text


def _numbers(file: File, name: str, more_advice: str = "") -> pd.Series:
    text = as_text(file, name)
    lowered = text.str.lower()
    text = text.mask(lowered.isin(_MISSING_NUMBERS)).mask(lowered.isin(_TRUTH), lowered.map(_TRUTH))
    numbers = parse_numbers(text, file.dialect)
    wrong = text[numbers.isna() & text.notna()]
    if wrong.empty:
        return numbers
    raise ValueError(
        f"The column {name!r} holds numbers, but {file.where(wrong.index[0])} has {wrong.iloc[0]!r}"
        + (f", and {len(wrong) - 1} more cannot be read" if len(wrong) > 1 else "")
        + f". {_advice(wrong, file.dialect)}{more_advice}"
    )


def _advice(wrong: pd.Series, dialect: Dialect) -> str:
    other = "," if dialect.decimal == "." else "."
    if wrong.str.fullmatch(r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?").all():
        return (
            f"Pass --decimal '{other}' if that is the decimal mark, or --thousands to name the mark between thousands."
        )
    if wrong.str.fullmatch(_DRESSED_NUMBER).any():
        return "Remove units and signs such as $ and %, and name any mark between thousands with --thousands."
    return (
        f"If {listed(wrong.unique().tolist(), 5)} means missing, say so with --na, once for each. Otherwise correct it."
    )


def cost_columns(costs: CostMatrix) -> list[str]:
    return [str(name) for name in costs.columns]


def model_columns(file: File, model: CostModel) -> pd.DataFrame:
    """The columns that the model reads, each of the type that it had in training."""
    ensemble = parts_of(model).ensemble
    inputs, features = ensemble.inputs, ensemble.members[0].features
    has_its_names = set(inputs.features) <= set(file.cells) and (inputs.named or not file.dialect.no_header)
    if not has_its_names and (file.dialect.no_header or not inputs.named):
        if file.cells.shape[1] != len(inputs.columns):
            raise ValueError(
                f"{file.path} has {file.cells.shape[1]} columns, and no names that the model knows. "
                f"To match by position it needs exactly these: {listed(inputs.columns, 50)}."
            )
        by_position = file.cells.set_axis(inputs.columns, axis=1)
        file = File(file.path, by_position, file.dialect, file.is_text)
    names = list(dict.fromkeys([*inputs.features, *cost_columns(model.costs)]))
    file.require(names, "which the model needs")
    if not file.is_text:
        return file.cells[names]
    if features.preprocessor is None:
        text = {inputs.features[position] for position in features.encoder.levels}
    elif features.preprocessor.form == "sparse":
        text = set()
    else:
        text = set(np.delete(np.array(inputs.features, dtype=object), list(features.preprocessor.number_columns)))
    return pd.DataFrame(
        {name: _known_levels(file, name, model) if name in text else _numbers(file, name) for name in names}
    )


def _known_levels(file: File, name: str, model: CostModel) -> pd.Series:
    """Cells lose their outer spaces on reading, and 3 may be written 3.0, so spell each as the model knows it."""
    encoder, text = parts_of(model).ensemble.members[0].features.encoder, as_text(file, name)
    levels = encoder.levels.get(encoder.names.index(name), ()) if name in encoder.names else ()
    spelling = {f"{level}.0": level for level in levels if level.isdigit()} | {level.strip(): level for level in levels}
    spelt = text.map(spelling | {level: level for level in levels}).fillna(text).astype("str")
    known = set(levels)
    if known and (new := [value for value in spelt.dropna().unique() if level_text(value) not in known]):
        warnings.warn(
            f"The column {name!r} has levels that the model never saw, in {spelt.isin(new).sum():,} of {len(spelt):,} "
            f"rows. They count as missing: {listed(new, 5)}.",
            stacklevel=2,
        )
    return spelt
