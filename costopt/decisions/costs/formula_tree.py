"""A formula as a tree of `Number`, `Name` and `Operation`, and what can be worked out from such a tree.

The ONNX export runs `value_of` on symbolic tensors. It may use only the operations that `model/export/graph.py`
supports.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from costopt._base.ceilings import MAX_COST

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negative": np.negative,
    "abs": np.abs,
    "min": lambda *values: functools.reduce(np.minimum, values),
    "max": lambda *values: functools.reduce(np.maximum, values),
}
_SHOWN_AROUND = 40  # Characters on each side of a slip, so that its line does not wrap.


@dataclass(frozen=True)
class Number:
    """A number that is written in the formula."""

    value: float


@dataclass(frozen=True)
class Name:
    """A column or an assumption. `at` is its place in the text."""

    name: str
    at: int


@dataclass(frozen=True)
class Operation:
    """One of `OPERATORS`, applied to its operands. `at` is the place of its sign or its name in the text.

    "negative" and "abs" have one operand, "min" and "max" have two or more, and the others have two.
    """

    operator: str
    operands: tuple["Node", ...]
    at: int


Node: TypeAlias = Number | Name | Operation


def slip(text: str, at: int, problem: str) -> ValueError:
    """An error that shows the formula, with a mark under the place."""
    start = max(at - _SHOWN_AROUND, 0)
    end = at + _SHOWN_AROUND
    before = text[start:at]
    if start > 0:
        before = "…" + before
    after = text[at:end]
    if end < len(text):
        after += "…"
    line = "".join(letter if letter.isprintable() else " " for letter in before + after)
    mark = "^".rjust(len(before) + 1)
    return ValueError(f"At character {at + 1}, the formula {problem}\n    {line}\n    {mark}")


def names_in(tree: Node) -> Iterator[Name]:
    """Every use of a name, from left to right."""
    if isinstance(tree, Name):
        yield tree
    elif isinstance(tree, Operation):
        for operand in tree.operands:
            yield from names_in(operand)


def is_linear(tree: Node, varies: Callable[[str], bool]) -> bool:
    """Whether it is linear in the names that vary, so that its mean is its value at their means."""
    if not isinstance(tree, Operation):
        return True
    operand_varies = [any(varies(use.name) for use in names_in(operand)) for operand in tree.operands]
    if not any(operand_varies):
        return True
    if tree.operator == "*":
        is_linear_step = not all(operand_varies)
    elif tree.operator == "/":
        is_linear_step = not operand_varies[1]
    else:
        is_linear_step = tree.operator in ("+", "-", "negative")
    return is_linear_step and all(is_linear(operand, varies) for operand in tree.operands)


def value_of(tree: Node, text: str, values: Mapping[Any, Any]) -> Any:
    """The formula's value, given each name's: one number, or one for each row.

    A step that has no finite result is refused, even if `min` would hide it. The error points into `text`.
    """

    def work_out(node: Node) -> Any:
        if isinstance(node, Number):
            return node.value
        if isinstance(node, Name):
            return values[node.name]
        operands = [work_out(operand) for operand in node.operands]
        result = OPERATORS[node.operator](*operands)
        is_usable = np.abs(result) <= MAX_COST
        if not is_usable.all():
            raise slip(text, node.at, _why_no_result(node, operands, values, ~is_usable))
        return result

    with np.errstate(all="ignore"):
        return work_out(tree)


def _why_no_result(step: Operation, operands: list[Any], values: Mapping[Any, Any], is_wrong: Any) -> str:
    """Words for what goes wrong in a step, with the names' values in the first row where it does."""
    first_row = int(np.argmax(is_wrong))

    def in_first_row(value: Any) -> float:
        return value[first_row] if np.ndim(value) else value

    left = in_first_row(operands[0])
    right = in_first_row(operands[-1])
    if (step.operator == "/" and right == 0) or (step.operator == "**" and left == 0):
        problem = "divides by zero"
    elif step.operator == "**" and left < 0 and right % 1:
        problem = "takes a root of a negative number"
    else:
        problem = f"passes the limit of {MAX_COST:g}"
    if np.ndim(is_wrong):
        problem += f" in {is_wrong.sum():,} of {len(is_wrong):,} rows, the first at position {first_row}"

    names = dict.fromkeys(use.name for use in names_in(step))
    if names:
        problem += ", where " + " and ".join(f"{name} is {in_first_row(values[name]):.10g}" for name in names)
    return problem + "."
