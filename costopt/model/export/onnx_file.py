"""The whole decision as one ONNX file. The costs and the rule are traced from the code that `predict` runs."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from costopt._base.files import atomic_write
from costopt._version import __version__
from costopt.data.schema.column_types import DateColumn
from costopt.data.schema.dates import ZONE_YEARS
from costopt.decisions.costs.matrix import CostMatrix, cells_in, likely_values
from costopt.decisions.rule import Context
from costopt.model.export.columns import OUTPUTS, Columns
from costopt.model.export.graph import ML, Tensor
from costopt.model.export.self_check import check_export
from costopt.model.members.ensemble import Ensemble, require_exportable
from costopt.model.members.merging import LEAF, Output, Tree, outputs_of
from costopt.model.parts import ModelParts

_NODE = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
_NODE_ATTRIBUTES = [f"nodes_{name}" for name in (*_NODE, "missing_value_tracks_true")]
_LEAF_ATTRIBUTES = [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]


def write_onnx(parts: ModelParts, path: str | os.PathLike[str]) -> None:
    require_exportable(parts.ensemble)
    given, parts = parts, replace(parts, ensemble=parts.ensemble.widened)
    outputs = [output for booster, _ in parts.ensemble.boosters for output in outputs_of(booster)]
    content = _model(parts, outputs).SerializeToString()
    check_export(content, given, [tree for output in outputs for tree in output.trees])
    with atomic_write(path) as stream:
        stream.write(content)


def _model(parts: ModelParts, outputs: Sequence[Output]) -> onnx.ModelProto:
    columns, decider, rule = Columns(parts), parts.decider, parts.rule
    graph, n_classes, n_actions = columns.graph, len(parts.costs.classes), len(parts.costs.actions)
    scores = _margins(parts.ensemble, outputs, columns.matrix(parts.ensemble.members[0].features.encoder))
    proba = graph.node("Softmax", decider.calibration.slope * scores + decider.calibration.bias, axis=1)
    costs = _costs(parts.costs, columns)

    def expected(values: Any) -> Tensor:
        if not isinstance(values, Tensor):
            return proba @ values
        return (proba.reshape(-1, 1, n_classes) @ values).reshape(-1, n_actions)

    if rule is None:
        ranking = -(scores if decider.learnt_costs else proba)
    else:
        ranking = expected(rule.shape(costs, _context(parts, columns)) / rule.thresholds[:, None])
    actions = np.array([*map(str, parts.costs.actions)], object)
    decision, numbers = graph.node("ArgMin", ranking, axis=1, keepdims=0).look_up(actions), [proba, expected(costs)]
    if graph.conditions:  # A row that `predict` would refuse gets no decision.
        is_sound = graph.beside(graph.conditions).astype(np.int32).min(1, keepdims=True).astype(bool)
        decision, numbers = is_sound.reshape(-1).where(decision, ""), [is_sound.where(one, np.nan) for one in numbers]
    graph.output(OUTPUTS[0], decision, str)
    graph.output(OUTPUTS[1], numbers[0], float, n_classes)
    graph.output(OUTPUTS[2], numbers[1], float, n_actions)
    return graph.model(_metadata(parts, columns), producer_name="costopt", producer_version=__version__)


def _margins(ensemble: Ensemble, outputs: Sequence[Output], matrix: Tensor) -> Tensor:
    """Each booster's trees are summed apart, in float32, and then weighted in float64, as `predict` does it."""
    to_classes = np.eye(len(ensemble.offset))[-len(outputs) // len(ensemble.members) :]
    weights = np.concatenate([member.weight * to_classes for member in ensemble.members])
    sums = tree_sums(matrix, outputs, ensemble.schema.encoder.levels).astype(float)
    return sums @ weights + ([output.base for output in outputs] @ weights + ensemble.offset)


def _context(parts: ModelParts, columns: Columns) -> Context:
    """A row's own segment gets a chance of 1."""
    chances: dict[str, Any] = {}
    for key, one in parts.row_context.segments.items():
        if one.stand_in is None:
            found = columns.codes(one.reader).astype(float)
            codes = np.isnan(found).where(float(len(one.names)), found)
            chances[key] = (codes == np.arange(len(one.names) + 1)).astype(float)
            continue
        outputs, matrix = outputs_of(one.stand_in), columns.matrix(one.encoder(parts.schema)).astype(np.float32)
        sums = tree_sums(matrix, outputs, parts.schema.encoder.levels).astype(float) + [own.base for own in outputs]
        margins = sums @ np.eye(len(one.shares))[-len(outputs) :]
        chances[key] = matrix.graph.node("Softmax", margins, axis=1) / one.shares
    return Context(chances=chances)


def _costs(costs: CostMatrix, columns: Columns) -> Any:
    """An array of classes by actions, or a tensor that has one for each row."""
    amounts = {name: columns.amount(str(name)) for name in costs.columns}
    cells = [cell._value(likely_values(costs) | amounts) for cell in cells_in(costs)]
    shape = len(costs.classes), len(costs.actions)
    fixed = np.array([0 if isinstance(one, Tensor) else one for one in cells], float).reshape(shape)
    if not amounts:
        return fixed
    varies = np.array([isinstance(one, Tensor) for one in cells]).reshape(shape)
    varying = columns.graph.beside([one for one in cells if isinstance(one, Tensor)])
    placed = varying.columns((varies.cumsum() - 1).clip(0).reshape(shape))
    return columns.graph.node("Where", varies, placed, fixed)


def _metadata(parts: ModelParts, columns: Columns) -> dict[str, str]:
    schema = parts.schema
    facts: dict[str, Any] = {"classes": parts.costs.classes, "actions": parts.costs.actions}
    if schema.inputs.named:
        facts["inputs"] = columns.names
    if zones := {own.name: own.zone for own in schema.columns if isinstance(own, DateColumn) and own.is_local}:
        facts |= {"time_zones": zones, "time_zone_years": ZONE_YEARS}
    return {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()}


def tree_sums(matrix: Tensor, outputs: Sequence[Output], levels: Mapping[int, Sequence[str]]) -> Tensor:
    """Rows by outputs, without their bases."""
    nodes: list[tuple[Any, ...]] = []
    leaves: list[tuple[Any, ...]] = []
    for number, (target, tree) in enumerate((at, tree) for at, one in enumerate(outputs) for tree in one.trees):
        for node, mode, column, value, *branches in _nodes(tree, levels):
            nodes.append((number, node, mode, column, 0.0 if mode == "LEAF" else value, *branches))
            if mode == "LEAF":
                leaves.append((number, node, target, value))
    # ONNX Runtime 1.21 and 1.22 decide wrongly if every split tests for equality. This tree adds nothing.
    nodes += [
        (number + 1, 0, "BRANCH_LT", 0, 0.0, 1, 2, 0),
        *((number + 1, at, "LEAF", 0, 0.0, 0, 0, 0) for at in (1, 2)),
    ]
    leaves += [(number + 1, at, 0, 0.0) for at in (1, 2)]
    attributes = dict(zip(_NODE_ATTRIBUTES, zip(*nodes, strict=True), strict=True))
    attributes |= zip(_LEAF_ATTRIBUTES, zip(*leaves, strict=True), strict=True)
    return matrix.graph.node("TreeEnsembleRegressor", matrix, domain=ML, n_targets=len(outputs), **attributes)


def _nodes(tree: Tree, levels: Mapping[int, Sequence[str]]) -> Iterator[tuple[Any, ...]]:
    """Each node's id, mode, column and value, where it leads if true and if false, and whether a gap counts as true."""
    places = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    codes_at = {node: set(tree["categories"][start : start + size]) for node, start, size in places}
    waiting, next_id = [0], len(tree["left_children"])
    while waiting:
        node = waiting.pop()
        left, right, column = (tree[name][node] for name in ("left_children", "right_children", "split_indices"))
        value, on_gap = float(tree["split_conditions"][node]), left if tree["default_left"][node] else right
        if left == LEAF:
            yield node, "LEAF", 0, value, 0, 0, 0
            continue
        waiting += [right, left]
        if node not in codes_at:
            yield node, "BRANCH_LT", column, value, left, right, int(on_gap == left)
            continue
        # XGBoost sends a set of levels to the right. Here that is a chain of tests, for the side that has fewer.
        codes, yes, no = codes_at[node], right, left
        if len(codes) < len(levels[column]) < 2 * len(codes):
            codes, yes, no = set(range(len(levels[column]))) - codes, left, right
        chain = [node, *range(next_id, next_id := next_id + len(codes) - 1), no]
        for code, here, onward in zip(sorted(codes), chain, chain[1:], strict=False):
            yield here, "BRANCH_EQ", column, float(code), yes, onward, int(on_gap == yes)
