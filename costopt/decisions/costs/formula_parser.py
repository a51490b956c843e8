"""From a formula's text to its tree. Python's `ast` reads the arithmetic, and nothing is ever run as a program.

A formula is not quite Python. A name may be a word such as `class`, or stand between backticks, and 007 is a number.
So the text is first cut into tokens, and `ast` is shown only their outline, in which every name and number is `x`.
"""

import ast
import functools
import re
from typing import NamedTuple

from costopt._base.ceilings import MAX_COST, MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH
from costopt.decisions.costs.formula_tree import Name, Node, Number, Operation, slip

_FUNCTIONS = ("min", "max", "abs")
_SIGNS = ("+", "-", "*", "/", "**")
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d]\w*)"
    r"|(?P<quoted>`(?:[^`]|``)+`)"
    r"|(?P<sign>\*\*|\S)"
)
# In the outline each token fills so many columns, so that a node's column tells which token it starts at.
_TOKEN_WIDTH = len("** ")
_HINTS = {
    "^": "For a power, write **.",
    "%": "Write a percentage as a share, such as 0.05.",
    ",": "Write a number with a decimal point, and no mark between thousands.",
    "`": "A name needs a backtick at each end.",
    "=": "A formula has no equals sign.",
}
# What may follow a value, by what that value stands in.
_AFTER_A_VALUE = {
    "formula": "a sign such as + or *",
    "brackets": "a sign or a closing bracket",
    "call": "a sign, a comma or a closing bracket",
}
_TOO_DEEP = f"passes the limit of {MAX_FORMULA_DEPTH} steps or brackets in depth."


class _Token(NamedTuple):
    """A piece of the text, and its place. `kind` is a group of `_TOKEN`, or "end" for the empty piece at the end."""

    kind: str
    text: str
    at: int

    @property
    def is_value(self) -> bool:
        return self.kind in ("number", "name", "quoted")


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    """The formula's tree, or an error that points at a slip."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise ValueError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}. "
            "Work part of it out as a column of X."
        )
    tokens = [_Token(str(match.lastgroup), match[0], match.start()) for match in _TOKEN.finditer(text)]
    tokens.append(_Token("end", "", len(text)))
    _check_order(text, tokens)

    pieces = ["x" if token.is_value else token.text for token in tokens]
    outline = "".join(piece.ljust(_TOKEN_WIDTH) for piece in pieces)
    try:
        return _TreeBuilder(text, tokens).build(ast.parse(outline, mode="eval").body, depth=1)
    except (RecursionError, MemoryError):  # Python gives up in these ways on a chain of many hundred signs.
        raise slip(text, 0, _TOO_DEEP) from None


def _check_order(text: str, tokens: list[_Token]) -> None:
    """Refuse the first token that is out of place: values and signs must take turns, and brackets must close.

    Python would say only "invalid syntax", and at a place that differs between its versions.
    """
    inside = ["formula"]  # What the token stands in, from the outside inwards. Each is a key of `_AFTER_A_VALUE`.
    needs_value = True
    for index, token in enumerate(tokens):
        if needs_value:
            if token.is_value:
                needs_value = False
            elif token.text == "(":
                inside.append("brackets")
            elif token.text not in ("+", "-"):
                raise _unexpected(text, token, "a number or a name")
        elif token.text in _SIGNS or (token.text == "," and inside[-1] == "call"):
            needs_value = True
        elif token.text == "(" and tokens[index - 1].kind == "name":
            _check_function(text, tokens[index - 1])
            inside.append("call")
            needs_value = True
        elif token.text == ")" and inside[-1] != "formula":
            inside.pop()
        elif token.kind != "end" or inside[-1] != "formula":  # All that may be left is the end, outside any bracket.
            raise _unexpected(text, token, _AFTER_A_VALUE[inside[-1]])
        if len(inside) - 1 > MAX_FORMULA_DEPTH:
            raise slip(text, token.at, _TOO_DEEP)


def _check_function(text: str, name: _Token) -> None:
    if name.text not in _FUNCTIONS:
        raise slip(text, name.at, f"calls {name.text!r}, but has only min, max and abs. To multiply, write *.")


def _unexpected(text: str, token: _Token, wanted: str) -> ValueError:
    """An error that says what should stand in this token's place, with a hint at the likely slip."""
    if token.kind == "end":
        return slip(text, token.at, f"ends where it needs {wanted}.")
    problem = f"has {token.text!r:.40} where it needs {wanted}."
    if token.text in _HINTS:
        problem += " " + _HINTS[token.text]
    elif token.text not in (*_SIGNS, "(", ")"):
        problem += " Put a name that has spaces or signs between backticks."
    return slip(text, token.at, problem)


class _TreeBuilder:
    """Turns Python's tree of the outline into the formula's own, with the names and numbers of the tokens."""

    def __init__(self, text: str, tokens: list[_Token]) -> None:
        self._text = text
        self._tokens = tokens

    def build(self, node: ast.expr, depth: int) -> Node:
        """The tree for a node that is `depth` steps down. These cases are the only nodes that a formula may have."""
        first_token = self._tokens[node.col_offset // _TOKEN_WIDTH]
        match node:
            case ast.Name():
                return self._leaf(first_token)
            case ast.UnaryOp(op=ast.UAdd()):
                return self.build(node.operand, depth)
            case ast.UnaryOp(op=ast.USub()):
                return self._operation("negative", [node.operand], first_token, depth)
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.Pow()):
                sign = self._token_after(node.left)
                return self._operation(sign.text, [node.left, node.right], sign, depth)
            case ast.Call(func=ast.Name(), keywords=[]):
                self._check_arguments(first_token, node.args)
                return self._operation(first_token.text, node.args, first_token, depth)
        raise _unexpected(self._text, first_token, "a number or a name")

    def _leaf(self, token: _Token) -> Number | Name:
        """The name or number that an `x` of the outline stands for. Between backticks, two backticks stand for one."""
        if token.kind == "name":
            return Name(token.text, token.at)
        if token.kind == "quoted":
            return Name(token.text[1:-1].replace("``", "`"), token.at)
        if float(token.text) > MAX_COST:
            raise slip(self._text, token.at, f"has a number above the limit of {MAX_COST:g}.")
        return Number(float(token.text))

    def _operation(self, operator: str, operands: list[ast.expr], token: _Token, depth: int) -> Operation:
        if depth > MAX_FORMULA_DEPTH:
            raise slip(self._text, token.at, _TOO_DEEP)
        subtrees = [self.build(operand, depth + 1) for operand in operands]
        return Operation(operator, tuple(subtrees), token.at)

    def _check_arguments(self, function: _Token, arguments: list[ast.expr]) -> None:
        """Refuse a wrong number of arguments, and one that a comma between thousands seems to have cut in two."""
        if function.text == "abs" and len(arguments) != 1:
            raise slip(self._text, function.at, f"gives abs {len(arguments)}, and it takes one value.")
        if function.text != "abs" and len(arguments) == 1:
            raise slip(self._text, function.at, f"gives {function.text} 1, and it takes two or more values.")
        if len(arguments) <= 2:  # The function needs both, so min(1,5) can only mean two numbers.
            return
        for argument in arguments[:-1]:
            comma = self._token_after(argument)
            follows_whole_number = re.search(r"(?<![\w.])[0-9]+$", self._text[: comma.at])
            if follows_whole_number and self._text[comma.at + 1].isdigit():
                problem = f"has a comma between digits. {_HINTS[',']} Between two numbers, add a space."
                raise slip(self._text, comma.at, problem)

    def _token_after(self, node: ast.expr) -> _Token:
        """The sign or comma that follows a node, past any brackets that close around it."""
        assert node.end_col_offset is not None
        last_index = node.end_col_offset // _TOKEN_WIDTH
        return next(token for token in self._tokens[last_index + 1 :] if token.text != ")")
