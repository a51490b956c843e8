"""A cost matrix as the JSON that models and studies store."""

from collections.abc import Mapping
from typing import Any

from costopt.decisions.costs.cells import cell_from_json
from costopt.decisions.costs.matrix import CostMatrix, stated_assumptions


def costs_to_json(costs: CostMatrix) -> dict[str, Any]:
    """The labels, the cells with true classes in the rows, and any assumptions."""
    stored: dict[str, Any] = {}
    if costs._assumed:
        stored["assume"] = stated_assumptions(costs)
    stored["classes"] = list(costs.classes)
    stored["actions"] = list(costs.actions)
    stored["values"] = [[cell._json() for cell in row] for row in costs._cells]
    return stored


def costs_from_json(stored: Mapping[str, Any]) -> CostMatrix:
    """The matrix that `costs_to_json` stored."""
    cells = [[cell_from_json(cell) for cell in row] for row in stored["values"]]
    costs = CostMatrix(cells, rows="true", classes=stored["classes"], actions=stored["actions"])
    # The assumptions are set afterwards, so that opening a file does not warn again of one that is unused.
    costs._assume(stored.get("assume"))
    return costs
