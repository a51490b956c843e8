"""A few named facts, as text or as a notebook's table. An empty one is left out."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from costopt._base.labels import listed
from costopt.decisions.constraints.kinds import constraint_in_words
from costopt.decisions.costs.matrix import costs_in_words
from costopt.model.parts import ModelParts

_NO_MATHEMATICS = 'class="tex2jax_ignore mathjax_ignore"'  # Or Jupyter would typeset the text between two dollar signs.


def facts_text(facts: Mapping[str, str]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in facts.items() if value)


def facts_html(title: str, facts: Mapping[str, str]) -> str:
    cell = 'style="text-align:left"'
    rows = "".join(
        f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(value)}</td></tr>"
        for name, value in facts.items()
        if value
    )
    return f"<table {_NO_MATHEMATICS}><caption {cell}>{title}</caption>{rows}</table>"


def prose_html(sentences: Sequence[str], tables: str) -> str:
    """The sentences wrap, and the tables keep their columns."""
    paragraphs = "".join(f"<p>{escape(one)}</p>" for one in sentences)
    return f"<div {_NO_MATHEMATICS}>{paragraphs}<pre>{escape(tables)}</pre></div>"


def columns_in_words(model: ModelParts) -> str:
    kinds = model.schema_table["kind"]
    return "; ".join(f"{len(names)} {kind} ({listed(names, 6)})" for kind, names in kinds.index.groupby(kinds).items())


def params_in_words(params: Mapping[str, Any] | None) -> str:
    """Without the strategy and the thresholds, which are told apart."""
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value!r:.80}"
        for name, value in (params or {}).items()
        if name != "strategy" and not name.startswith("threshold_")
    )


def blend_in_words(weights: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items()) if len(weights) > 1 else ""


def model_facts(model: ModelParts) -> dict[str, str]:
    return {
        "Rule": str(model.describe_rule()),
        "Costs": costs_in_words(model.costs, model.class_position()),
        "Constraints": "; ".join(map(constraint_in_words, model.constraints)),
        "Estimator": model.ensemble.members[0].predictor.title,
        "Parameters": params_in_words(model.params),
        "Blend": blend_in_words(model.ensemble.blend),
        "Columns": columns_in_words(model),
    }
