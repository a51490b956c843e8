"""An ONNX graph, written as NumPy is. Code that only does arithmetic, given a `Tensor`, adds its steps to the graph."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

from costopt._base.arrays import Floats

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"  # ONNX Runtime's own operators. Only free text needs one.
# RegexFullMatch needs set 20, which ONNX Runtime has had since 1.17. Newer sets would only shut out older runtimes.
_OPSETS = {"": 20, ML: 3}
_IR_VERSION = 9
_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.minimum: "Min",
    np.maximum: "Max",
    np.floor: "Floor",
    np.sqrt: "Sqrt",
    np.log: "Log",
    np.equal: "Equal",
    np.less_equal: "LessOrEqual",
    np.isnan: "IsNaN",
    np.isinf: "IsInf",
    np.invert: "Not",
}


class Graph:
    """An ONNX graph that is being built. Its own values get names other than those that are `taken`.

    `conditions` collects the checks on the input, each as truth values of rows by columns. A row that fails any of them
    is one that gets no decision.
    """

    def __init__(self, taken: Sequence[str]) -> None:
        reserved = set(taken)
        self._names = (name for name in map("t{}".format, count()) if name not in reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self.conditions: list[Tensor] = []

    def input(self, name: str, dtype: type, width: int) -> "Tensor":
        """Declare an input, of any number of rows by `width` columns."""
        self._inputs.append(helper.make_tensor_value_info(name, _type_of(dtype), ["rows", width]))
        return Tensor(self, name)

    def output(self, name: str, tensor: "Tensor", dtype: type, *shape: int) -> None:
        """Declare an output, which has this `shape` for each row."""
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _type_of(dtype), ["rows", *shape]))

    def node(self, operator: str, *operands: Any, **attributes: Any) -> "Tensor":
        """Add an operator, and give its result. An operand that is no tensor is a constant."""
        return self.nodes(operator, 1, *operands, **attributes)[0]

    def nodes(self, operator: str, n_outputs: int, *operands: Any, **attributes: Any) -> list["Tensor"]:
        """Add an operator that has several results, and give them."""
        inputs = [operand.name if isinstance(operand, Tensor) else self._constant(operand) for operand in operands]
        outputs = [self.new_name() for _ in range(n_outputs)]
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return [Tensor(self, name) for name in outputs]

    def require(self, condition: "Tensor") -> None:
        """Note that a row gets no decision unless this is true in all its columns."""
        self.conditions.append(condition)

    def new_name(self) -> str:
        return next(self._names)

    def inner(self) -> "Graph":
        """An empty graph for the body of a loop, whose names differ from this one's."""
        body = Graph(())
        body._names = self._names
        return body

    def as_body(self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.GraphProto:
        """The finished graph, as the body of a loop."""
        return helper.make_graph(self._nodes, "body", inputs, outputs, self._constants)

    def beside(self, tensors: Sequence["Tensor"]) -> "Tensor":
        """The tensors' columns side by side."""
        return tensors[0] if len(tensors) == 1 else self.node("Concat", *tensors, axis=1)

    def model(self, metadata: dict[str, str], **properties: str) -> onnx.ModelProto:
        """The finished graph, as a whole file."""
        graph = helper.make_graph(self._nodes, "decision", self._inputs, self._outputs, self._constants)
        versions = dict(_OPSETS)
        if any(node.domain == MICROSOFT for node in self._nodes):
            versions[MICROSOFT] = 1
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, **properties)
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, object if isinstance(value, str) else None)
        name = self.new_name()
        self._constants.append(numpy_helper.from_array(array, name))
        return name


class Tensor(NDArrayOperatorsMixin):
    """A value in a graph. Its arithmetic is in float64."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name

    def __array_ufunc__(self, function: Any, method: str, *operands: Any) -> "Tensor":
        """NumPy calls this for `tensor + 1`, `np.log(tensor)` and the like. It adds the matching operator."""
        return self.graph.node(_OPERATORS[function], *map(_as_operand, operands))

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> "Tensor":
        """NumPy calls this for its other functions. Only the four that the traced code uses are supported."""
        if function is np.hstack:
            return self.graph.beside(operands[0])
        if function is np.where:
            condition, if_true, if_false = operands
            return self.graph.node("Where", condition, _as_operand(if_true), _as_operand(if_false))
        if function is np.round:
            return self.round(operands[1])
        assert function is np.searchsorted and operands[2] == "right"  # The traced code calls no other function.
        positions = self.reshape(-1, 1).count_reached(operands[0])
        return self.graph.node("Reshape", positions, self.graph.node("Shape", self)).astype(float)

    def __getitem__(self, rows_and_columns: tuple[slice, Any]) -> "Tensor":
        """Only `tensor[:, columns]` is supported."""
        return self.columns(rows_and_columns[1])

    def all(self) -> bool:
        """Note this check as a condition of the graph, and give True, so that the calling code goes on.

        On arrays, code such as `if not is_valid.all(): raise` refuses bad rows. A graph has no rows yet, and cannot
        raise.
        """
        self.graph.require(self)
        return True

    def astype(self, dtype: type) -> "Tensor":
        return self.graph.node("Cast", self, to=_type_of(dtype))

    def min(self, axis: int, keepdims: bool) -> "Tensor":
        return self.graph.node("ReduceMin", self, _ints([axis]), keepdims=keepdims)

    def round(self, decimals: int) -> "Tensor":
        return self.graph.node("Round", self * 10.0**decimals) / 10.0**decimals

    def reshape(self, *shape: int) -> "Tensor":
        return self.graph.node("Reshape", self, _ints(shape))

    def columns(self, positions: Any) -> "Tensor":
        """`self[:, positions]`."""
        return self.graph.node("Gather", self, _ints(positions), axis=1)

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        """`np.where(self, if_true, if_false)`, for values of any type."""
        return self.graph.node("Where", self, if_true, if_false)

    def look_up(self, table: Any) -> "Tensor":
        """`table[self]`."""
        return self.graph.node("Gather", table, self)

    def count_reached(self, edges: Floats) -> "Tensor":
        """For one column, `np.searchsorted(edges, self, "right")`, but 0 for NaN.

        ONNX has no search, and comparing each row with all n edges would take much memory. So the edges are cut into
        √n blocks. A row is compared with the first edge of each block, and then with the edges of the block it is in.
        """
        width = int(np.sqrt(len(edges))) + 1
        blocks = np.append(edges, np.full(width**2 - len(edges), np.nan)).reshape(width, width)

        def n_reached(some_edges: Any) -> Tensor:
            is_reached = self.graph.node("LessOrEqual", some_edges, self).astype(np.int64)
            return self.graph.node("ReduceSum", is_reached, _ints([1]))

        block = n_reached(blocks[1:, 0])
        in_earlier_blocks = self.graph.node("Mul", block, _ints(width))
        in_block = n_reached(block.reshape(-1).look_up(blocks))
        return self.graph.node("Add", in_earlier_blocks, in_block)


def _as_operand(value: Any) -> Any:
    """A tensor as it is, and anything else as an array of float64."""
    return value if isinstance(value, Tensor) else np.asarray(value, float)


def _ints(values: Any) -> Any:
    return np.asarray(values, np.int64)


def _type_of(dtype: type) -> int:
    """ONNX's number for a type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype is str else dtype))
