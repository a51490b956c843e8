"""The names and the types of an ONNX file's inputs and outputs."""

from costopt.data.schema.column_types import CategoryColumn
from costopt.model.parts import ModelParts

DECISION = "decision"
PROBABILITIES = "probabilities"
EXPECTED_COSTS = "expected_costs"
OUTPUTS = (DECISION, PROBABILITIES, EXPECTED_COSTS)
DENSE_INPUT = "X"  # The one input of a model whose columns have no names.


def input_names(parts: ModelParts) -> dict[str, str]:
    """For each column that is read, in training order, the name of its input."""
    needed = dict.fromkeys(parts.needed)
    columns = dict.fromkeys(name for name in (*parts.schema.inputs.columns, *needed) if name in needed)
    if not parts.schema.inputs.named:
        return dict.fromkeys(columns, DENSE_INPUT)
    names = {}
    for column in columns:
        name = column
        # An input's name may not be empty, nor that of an output or of another input.
        while name in ("", *OUTPUTS) or (name != column and name in needed):
            name = f"input_{name}"
        names[column] = name
    return names


def text_inputs(parts: ModelParts) -> set[str]:
    """The columns that the file takes as text: the categories, and those that only the limits read."""
    schema = parts.schema
    if not schema.inputs.named:
        return set()
    categories = {column.name for column in schema.columns if isinstance(column, CategoryColumn)}
    for_limits_only = set(parts.needed) - set(schema.required) - set(map(str, parts.costs.columns))
    return categories | for_limits_only
