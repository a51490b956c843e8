"""An export's own test: on made-up rows, ONNX Runtime must answer as `predict` does."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats
from costopt._base.words import SPELLINGS
from costopt.data.features.derived import Words
from costopt.data.schema.column_types import CategoryColumn, DateColumn, DurationColumn, Quantity
from costopt.decisions.costs.matrix import array_of
from costopt.decisions.rule import expected_costs
from costopt.model.export.columns import DENSE_INPUT, OUTPUTS, input_names, number_of_level, text_inputs
from costopt.model.members.merging import LEAF, Tree
from costopt.model.parts import ModelParts, Prediction

TOLERANCE = 1e-5  # Both sides sum the trees in float32, perhaps in another order.
_MOST_ROWS, _MOST_CELLS = 1_000, 5_000_000  # A wide, sparse model gets fewer rows, since they go in dense.
_SHARE_MISSING = 0.1
_LONGEST_SECONDS = 9e9  # Within pandas' range in nanoseconds.


def check_export(content: bytes, parts: ModelParts, trees: Sequence[Tree]) -> None:
    schema, names = parts.schema, input_names(parts)
    texts = text_inputs(parts)
    rows = _made_up(parts, list(names) if schema.inputs.named else schema.inputs.columns, _split_values(trees))
    if schema.inputs.named:
        feed = {names[name]: values[:, None] for name, values in rows.items()}
    else:
        feed = {DENSE_INPUT: np.column_stack(list(rows.values()))}
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with warnings.catch_warnings(action="ignore"):  # Made-up rows may look suspect.
        wanted = parts.decide(pd.DataFrame({name: _as_cells(parts, name, one, texts) for name, one in rows.items()}))
    if fault := _difference(parts, wanted, *session.run(OUTPUTS, feed)):
        raise RuntimeError(f"The export gave other {fault} than predict on made-up rows, so it was not written.")


def _difference(parts: ModelParts, wanted: Prediction, decision: Any, proba: Floats, costs: Floats) -> str | None:
    if not (np.abs(proba - wanted.proba) <= TOLERANCE).all():
        return "probabilities"
    sizes = np.abs(wanted.costs).sum(axis=-2)
    if not (np.abs(costs - expected_costs(wanted.proba, wanted.costs)) <= TOLERANCE * sizes).all():
        return "expected costs"
    # Where two actions nearly tie, the right one is that for the export's own probabilities.
    calibration = parts.decider.calibration
    margins = (np.log(np.maximum(proba, np.finfo(float).tiny)) - calibration.bias) / calibration.slope
    actions = np.array([*map(str, parts.costs.actions)], object)
    either = actions[np.array([wanted.decisions, parts.decider.decide(margins, proba, wanted.costs, wanted.context)])]
    return None if (either == decision).any(axis=0).all() else "decisions"


def _split_values(trees: Sequence[Tree]) -> dict[int, list[float]]:
    """By column of the matrix."""
    found = defaultdict(list)
    for tree in trees:
        nodes = zip(tree["left_children"], tree["split_indices"], tree["split_conditions"], strict=True)
        for left, column, value in nodes:
            if left != LEAF:
                found[column].append(value)
    return found


def _made_up(parts: ModelParts, names: Sequence[str], splits: Mapping[int, list[float]]) -> dict[str, NDArray[Any]]:
    """Columns as the file takes them, with values on both sides of the trees' splits, unknown levels and gaps."""
    schema, random = parts.schema, np.random.default_rng(0)
    n_rows = int(np.clip(_MOST_CELLS // len(names), 10, _MOST_ROWS))
    texts = text_inputs(parts)
    positions, rows = {own.name: at for at, own in enumerate(schema.columns)}, {}
    for name in names:
        rows[name] = random.choice(_candidates(parts, name, splits.get(positions.get(name, -1), []), texts), n_rows)
        for step in parts.ensemble.widened.members[0].features.encoder.steps:
            if isinstance(step, Words) and step.column == positions.get(name):
                terms = random.choice(np.array(step.terms, object), (n_rows, 4))
                spelling = SPELLINGS[step.spelling]
                rows[name][::2] = ["".join(filter(spelling.folds_alone, ", ".join(own).title())) for own in terms[::2]]
        rows[name][random.random(n_rows) < _SHARE_MISSING] = "" if name in texts else np.nan
    amounts = {}
    for name in map(str, parts.costs.columns):
        if isinstance(own := schema.by_name.get(name), CategoryColumn):
            levels = [level for level in own.levels if np.isfinite(number_of_level(level))] or ["1"]
            rows[name] = random.choice(np.array(levels, object), n_rows)
            amounts[name] = np.array([*map(number_of_level, rows[name])])
        else:
            means = random.choice(parts.averages.means.get(name, [1.0]), n_rows)
            usual = means * random.choice([1, 1, 0.5, 0.9, 1.1, 2], n_rows)
            amounts[name] = np.where(np.isnan(rows[name]) | (random.random(n_rows) < 0.5), usual, rows[name])
        rows[name] = rows[name] if name in texts else amounts[name]
    usable = [row for row in range(n_rows) if _has_costs(parts, amounts, row)]
    if not usable:
        raise ValueError("The export could not be checked, since the costs have no value on any of its made-up rows.")
    return {name: values[usable] for name, values in rows.items()}


def _candidates(parts: ModelParts, name: str, splits: list[float], texts: set[str]) -> NDArray[Any]:
    readers = {one.column: one.reader for one in parts.row_context.segments.values() if one.stand_in is None}
    own = readers.get(name) or parts.schema.by_name.get(name)
    if isinstance(own, CategoryColumn):
        if name in texts:
            return np.array([*filter(None, own.levels), "a level that training never had"], object)
        return np.array([*map(number_of_level, own.levels), -0.123])
    edges = np.array(splits, np.float32)
    values = np.concatenate([edges, np.nextafter(edges, np.float32(-np.inf)), [0, 1]])
    if isinstance(own, Quantity):
        values = values + own.origin
    if isinstance(own, Quantity) and own.knots:
        knots = np.array(own.knots)
        values = np.concatenate([knots, knots - np.diff(knots, prepend=knots[0] - 1) / 2, knots[-1:] + 1])
    if isinstance(own, DateColumn | DurationColumn):
        values = np.round(values + np.arange(len(values)) % 2 * 5_000).clip(-_LONGEST_SECONDS, _LONGEST_SECONDS)
    return values[np.abs(values) < 1e36]


def _has_costs(parts: ModelParts, amounts: Mapping[str, Floats], row: int) -> bool:
    """A formula may have no value on a made-up row."""
    try:
        if amounts:
            array_of(parts.costs, {name: amounts[str(name)][row] for name in parts.costs.columns})
    except ValueError:
        return False
    return True


def _as_cells(parts: ModelParts, name: str, values: NDArray[Any], texts: set[str]) -> Any:
    """The same column as `predict` takes it."""
    own = parts.schema.by_name.get(name)
    if isinstance(own, DateColumn):
        return pd.to_datetime(values, unit="s", utc=True)
    if isinstance(own, DurationColumn):
        return pd.to_timedelta(values, unit="s")
    return np.where(values == "", None, values) if name in texts else values  # type: ignore[call-overload]
