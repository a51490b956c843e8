"""A formula's text as a checked tree of `Number`, `Name` and `Operation`. The text is never run as a program."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from costopt._base.ceilings import MAX_COST, MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH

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
_FUNCTIONS = ("min", "max", "abs")
# How tightly each sign holds what is on its left and on its right. As in Python, -2 ** 2 is -4, and 2 ** 3 ** 2 is 512.
_BINDING = {"+": (1, 2), "-": (1, 2), "*": (3, 4), "/": (3, 4), "**": (6, 5)}
_LEADING_SIGN = 5
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d]\w*)|(?P<quoted>`(?:[^`]|``)+`)|(?P<sign>\*\*|\S)"
)
_HINTS = {
    "^": "For a power, write **.",
    "%": "Write a percentage as a share, such as 0.05.",
    ",": "Write a number with a decimal point, and no mark between thousands.",
    "`": "A name needs a backtick at each end.",
    "=": "A formula has no equals sign.",
}
_SHOWN_AROUND = 40  # Characters on each side of a slip, so that its line does not wrap.


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    """A column or an assumption. `at` is its place in the text."""

    name: str
    at: int


@dataclass(frozen=True)
class Operation:
    """`operator` is one of `OPERATORS`. "negative" and "abs" have one operand, "min" and "max" two or more."""

    operator: str
    operands: tuple["Node", ...]
    at: int
    depth: int


Node: TypeAlias = Number | Name | Operation


def slip(text: str, at: int, problem: str) -> ValueError:
    """An error that shows the formula, with a mark under the place."""
    start, end = max(at - _SHOWN_AROUND, 0), at + _SHOWN_AROUND
    before, after = "…" * (start > 0) + text[start:at], text[at:end] + "…" * (end < len(text))
    line = "".join(letter if letter.isprintable() else " " for letter in before + after)
    return ValueError(f"At character {at + 1}, the formula {problem}\n    {line}\n    {' ' * len(before)}^")


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}. "
            "Work part of it out as a column of X."
        )
    parser = _Parser(text)
    tree = parser.expression(0, 0)
    parser.expect("", "a sign such as + or *")
    return tree


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    at: int


class _Parser:
    """Precedence climbing. The token after the last has empty text."""

    def __init__(self, text: str) -> None:
        self.text = text
        found = [_Token(str(one.lastgroup), one[0], one.start()) for one in _TOKEN.finditer(text)]
        self.waiting = [_Token("end", "", len(text)), *reversed(found)]

    @property
    def next(self) -> _Token:
        return self.waiting[-1]

    def expect(self, sign: str, wanted: str) -> None:
        if self.next.text != sign:
            raise self._unexpected(self.next, wanted)
        self.waiting.pop()

    def expression(self, binding: int, depth: int) -> Node:
        self._require_depth(depth, self.next)
        tree = self._operand(depth)
        while self.next.text in _BINDING and _BINDING[self.next.text][0] >= binding:
            sign = self.waiting.pop()
            tree = self._operation(sign.text, [tree, self.expression(_BINDING[sign.text][1], depth + 1)], sign)
        return tree

    def _operand(self, depth: int) -> Node:
        token = self.waiting.pop()
        if token.kind == "number":
            if float(token.text) > MAX_COST:
                raise slip(self.text, token.at, f"has a number above the limit of {MAX_COST:g}.")
            return Number(float(token.text))
        if token.kind == "quoted":
            return Name(token.text[1:-1].replace("``", "`"), token.at)
        if token.kind == "name":
            return self._call(token, depth) if self.next.text == "(" else Name(token.text, token.at)
        if token.text in ("+", "-"):
            inner = self.expression(_LEADING_SIGN, depth + 1)
            return inner if token.text == "+" else self._operation("negative", [inner], token)
        if token.text != "(":
            raise self._unexpected(token, "a number or a name")
        inner = self.expression(0, depth + 1)
        self.expect(")", "a sign or a closing bracket")
        return inner

    def _call(self, name: _Token, depth: int) -> Node:
        if name.text not in _FUNCTIONS:
            raise slip(self.text, name.at, f"calls {name.text!r}, but has only min, max and abs. To multiply, write *.")
        operands, marks = [], list[int]()
        while not marks or self.next.text == ",":
            marks.append(self.waiting.pop().at)
            operands.append(self.expression(0, depth + 1))
        self.expect(")", "a sign, a comma or a closing bracket")
        if (len(operands) == 1) != (name.text == "abs"):
            takes = "one value" if name.text == "abs" else "two or more values"
            raise slip(self.text, name.at, f"gives {name.text} {len(operands)}, and it takes {takes}.")
        for _, at in pairwise(marks if len(operands) > 2 else []):
            if re.search(r"(?<![\w.])[0-9]+$", self.text[:at]) and self.text[at + 1].isdigit():
                problem = f"has a comma between digits. {_HINTS[',']} Between two numbers, add a space."
                raise slip(self.text, at, problem)
        return self._operation(name.text, operands, name)

    def _operation(self, operator: str, operands: list[Node], token: _Token) -> Operation:
        depth = 1 + max(one.depth if isinstance(one, Operation) else 0 for one in operands)
        self._require_depth(depth, token)
        return Operation(operator, tuple(operands), token.at, depth)

    def _require_depth(self, depth: int, token: _Token) -> None:
        if depth > MAX_FORMULA_DEPTH:
            raise slip(self.text, token.at, f"passes the limit of {MAX_FORMULA_DEPTH} steps or brackets in depth.")

    def _unexpected(self, token: _Token, wanted: str) -> ValueError:
        if token.kind == "end":
            return slip(self.text, token.at, f"ends where it needs {wanted}.")
        is_known = token.text in (*_BINDING, "(", ")")
        hint = _HINTS.get(token.text, "" if is_known else "Put a name that has spaces or signs between backticks.")
        return slip(self.text, token.at, f"has {token.text!r:.40} where it needs {wanted}. {hint}".strip())


def names_in(tree: Node) -> Iterator[Name]:
    if isinstance(tree, Name):
        yield tree
    for operand in tree.operands if isinstance(tree, Operation) else ():
        yield from names_in(operand)


def is_linear(tree: Node, varies: Callable[[str], bool]) -> bool:
    """Whether it is linear in the names that vary, so that its mean is its value at their means."""
    if not isinstance(tree, Operation):
        return True
    varying = [any(varies(one.name) for one in names_in(operand)) for operand in tree.operands]
    keeps = {"+": True, "-": True, "negative": True, "*": not all(varying), "/": not varying[-1]}
    return not any(varying) or (
        keeps.get(tree.operator, False) and all(is_linear(one, varies) for one in tree.operands)
    )


def value_of(text: str, values: Mapping[Any, Any]) -> Any:
    """One number, or one for each row. A step that has no finite result is refused, even if `min` would hide it."""

    def walk(tree: Node) -> Any:
        if not isinstance(tree, Operation):
            return tree.value if isinstance(tree, Number) else values[tree.name]
        operands = [walk(operand) for operand in tree.operands]
        result = OPERATORS[tree.operator](*operands)
        if not (is_usable := np.abs(result) <= MAX_COST).all():
            raise slip(text, tree.at, _without_result(tree, operands, values, ~is_usable))
        return result

    with np.errstate(all="ignore"):
        return walk(parse(text))


def _without_result(tree: Operation, operands: list[Any], values: Mapping[Any, Any], is_wrong: Any) -> str:
    first = int(np.argmax(is_wrong))

    def there(value: Any) -> float:
        return value[first] if np.ndim(value) else value

    left, right = there(operands[0]), there(operands[-1])
    problem = f"passes the limit of {MAX_COST:g}"
    if (tree.operator == "/" and right == 0) or (tree.operator == "**" and left == 0):
        problem = "divides by zero"
    elif tree.operator == "**" and left < 0 and right % 1:
        problem = "takes a root of a negative number"
    if np.ndim(is_wrong):
        problem += f" in {is_wrong.sum():,} of {len(is_wrong):,} rows, the first at position {first}"
    found = {one.name: f"{one.name} is {there(values[one.name]):.10g}" for one in names_in(tree)}
    return problem + (f", where {' and '.join(found.values())}." if found else ".")
