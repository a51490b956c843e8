"""The whole decision as one ONNX file. The costs and the rule are traced from the code that `predict` runs."""

import json
import os
from collections.abc import Sequence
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
from costopt.model.export.columns import Columns
from costopt.model.export.graph import Tensor
from costopt.model.export.inputs import DECISION, EXPECTED_COSTS, PROBABILITIES
from costopt.model.export.self_check import check_export
from costopt.model.export.trees import tree_sums
from costopt.model.members.ensemble import Ensemble, require_exportable
from costopt.model.members.merging import Output, outputs_of
from costopt.model.parts import ModelParts
from costopt.model.row_context import Segments


def write_onnx(parts: ModelParts, path: str | os.PathLike[str]) -> None:
    """Write the model as an ONNX file, once that has answered as `predict` does on made-up rows."""
    require_exportable(parts.ensemble)
    # The graph makes only one matrix, so the boosters are rewritten to share one that has all their derived columns.
    # The check is against the model as it was, so it covers that rewriting too.
    widened = replace(parts, ensemble=parts.ensemble.widened)
    outputs = [output for booster, _ in widened.ensemble.boosters for output in outputs_of(booster)]
    content = _onnx_model(widened, outputs).SerializeToString()
    check_export(content, parts, [tree for output in outputs for tree in output.trees])
    with atomic_write(path) as stream:
        stream.write(content)


def _onnx_model(parts: ModelParts, outputs: Sequence[Output]) -> onnx.ModelProto:
    """The graph from the inputs to the decision, for a model whose boosters all read one matrix.

    `outputs` has each booster's outputs in turn. An output is one margin, as a base value and a list of trees.
    """
    columns = Columns(parts)
    graph = columns.graph
    calibration = parts.decider.calibration
    matrix = columns.matrix(parts.ensemble.members[0].features.encoder)
    margins = _margins(parts.ensemble, outputs, matrix)
    proba = graph.node("Softmax", calibration.slope * margins + calibration.bias, axis=1)
    costs = _costs(parts.costs, columns)

    # The action of the lowest score is taken.
    if parts.rule is not None:
        # This is `Rule.scores`. The rule's "shape" is the costs with its prices, as regrets over each class's scale.
        weighted_costs = parts.rule.shape(costs, _context(parts, columns)) / parts.rule.thresholds[:, None]
        scores = _expected(proba, weighted_costs, parts.costs)
    elif parts.decider.learnt_costs:
        scores = -margins  # MetaCost's margins hold the costs already, and calibration would take them out.
    else:
        scores = -proba
    action_names = np.array([str(action) for action in parts.costs.actions], object)
    decision = graph.node("ArgMin", scores, axis=1, keepdims=0).look_up(action_names)
    expected_costs = _expected(proba, costs, parts.costs)

    # A row that `predict` would refuse gets no decision and no numbers.
    if graph.conditions:
        checks = graph.beside(graph.conditions).astype(np.int32)
        is_sound = checks.min(1, keepdims=True).astype(bool)  # The least of a row's checks is 1 only if all pass.
        decision = is_sound.reshape(-1).where(decision, "")
        proba = is_sound.where(proba, np.nan)
        expected_costs = is_sound.where(expected_costs, np.nan)

    graph.output(DECISION, decision, str)
    graph.output(PROBABILITIES, proba, float, len(parts.costs.classes))
    graph.output(EXPECTED_COSTS, expected_costs, float, len(parts.costs.actions))
    return graph.model(_metadata(parts, columns), producer_name="costopt", producer_version=__version__)


def _margins(ensemble: Ensemble, outputs: Sequence[Output], matrix: Tensor) -> Tensor:
    """The model's margins. As in `predict`, each booster's trees are summed in float32, and weighted in float64."""
    to_classes = _outputs_to_classes(len(outputs) // len(ensemble.members), len(ensemble.offset))
    weights = np.concatenate([member.weight * to_classes for member in ensemble.members])
    constants = [output.base for output in outputs] @ weights + ensemble.offset
    sums = tree_sums(matrix, outputs, ensemble.schema.encoder.levels).astype(float)
    return sums @ weights + constants


def _outputs_to_classes(n_outputs: int, n_classes: int) -> Any:
    """A matrix of a booster's outputs by classes, with 1 where the output is that class's margin.

    With two classes it is [[0, 1]], since the one output is the margin of the second.
    """
    return np.eye(n_classes)[-n_outputs:]


def _expected(proba: Tensor, values: Any, costs: CostMatrix) -> Tensor:
    """Each action's expected value. `values` is an array of classes by actions, or a tensor with one for each row."""
    if not isinstance(values, Tensor):
        return proba @ values
    return (proba.reshape(-1, 1, len(costs.classes)) @ values).reshape(-1, len(costs.actions))


def _context(parts: ModelParts, columns: Columns) -> Context:
    """For each limit that goes by a column, the weights by which each row mixes that limit's tables of prices.

    They all go in `Context.chances`. Where the row's segment is known, it has a weight of 1 and the others have 0.
    """
    chances: dict[str, Any] = {}
    for key, segments in parts.row_context.segments.items():
        if segments.stand_in is None:
            chances[key] = _segment_marks(segments, columns)
        else:
            chances[key] = _group_chances(segments, outputs_of(segments.stand_in), parts, columns)
    return Context(chances=chances)


def _segment_marks(segments: Segments, columns: Columns) -> Tensor:
    """Rows by segments, with 1 where the row is in the segment. The last column is for the rest."""
    n_segments = len(segments.names)
    codes = columns.codes(segments.reader).astype(float)
    positions = np.isnan(codes).where(float(n_segments), codes)
    return (positions == np.arange(n_segments + 1)).astype(float)


def _group_chances(segments: Segments, outputs: Sequence[Output], parts: ModelParts, columns: Columns) -> Tensor:
    """Each row's probability of each group, over that group's share of the training rows, as rows by groups.

    `outputs` are those of the stand-in, which is the booster that guesses the group.
    """
    matrix = columns.matrix(segments.encoder(parts.schema)).astype(np.float32)
    sums = tree_sums(matrix, outputs, parts.schema.encoder.levels).astype(float)
    margins = (sums + [output.base for output in outputs]) @ _outputs_to_classes(len(outputs), len(segments.shares))
    return columns.graph.node("Softmax", margins, axis=1) / segments.shares


def _costs(costs: CostMatrix, columns: Columns) -> Any:
    """The costs as an array of classes by actions, or as a tensor that has one for each row."""
    amounts = {name: columns.amount(str(name)) for name in costs.columns}
    cells = [cell._value(likely_values(costs) | amounts) for cell in cells_in(costs)]
    shape = len(costs.classes), len(costs.actions)
    fixed = np.array([0 if isinstance(cell, Tensor) else cell for cell in cells], float).reshape(shape)
    if not amounts:
        return fixed
    varies = np.array([isinstance(cell, Tensor) for cell in cells]).reshape(shape)
    varying = columns.graph.beside([cell for cell in cells if isinstance(cell, Tensor)])
    # Each cell that varies takes its column of those. A fixed cell takes any, which the last step ignores.
    positions = (varies.cumsum() - 1).clip(0).reshape(shape)
    return columns.graph.node("Where", varies, varying.columns(positions), fixed)


def _metadata(parts: ModelParts, columns: Columns) -> dict[str, str]:
    """What a program needs to know to feed the file and to read its outputs, each as JSON."""
    facts: dict[str, Any] = {"classes": parts.costs.classes, "actions": parts.costs.actions}
    if parts.schema.inputs.named:
        facts["inputs"] = columns.names
    dates = [column for column in parts.schema.columns if isinstance(column, DateColumn)]
    zones = {column.name: column.zone for column in dates if column.is_local}
    if zones:
        facts["time_zones"] = zones
        facts["time_zone_years"] = ZONE_YEARS
    return {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()}
