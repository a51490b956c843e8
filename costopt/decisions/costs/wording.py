"""A cost matrix on one line, for summaries and for MLflow."""

from costopt.decisions.costs.matrix import CostMatrix, assumptions_in_words, stated_order


def costs_in_words(costs: CostMatrix, positive: int) -> str:
    """The costs on one line. Of two classes, the one at the position `positive` is called positive."""
    if len(costs.classes) == 2 and costs.actions == costs.classes:
        text = _binary_in_words(costs, positive)
    else:
        text = _rows_in_words(costs)
    if costs._assumed:
        text += ", assuming " + ", ".join(assumptions_in_words(costs))
    return text


def _binary_in_words(costs: CostMatrix, positive: int) -> str:
    """Words such as "fn 5, fp 1 (positive: bad)". The right decisions' costs are named unless they are 0."""
    negative = 1 - positive
    cells = [[str(cell) for cell in row] for row in costs._cells]
    parts = [f"fn {cells[positive][negative]}", f"fp {cells[negative][positive]}"]
    for name, position in (("tp", positive), ("tn", negative)):
        if cells[position][position] != "0":
            parts.append(f"{name} {cells[position][position]}")
    return f"{', '.join(parts)} (positive: {costs.classes[positive]})"


def _rows_in_words(costs: CostMatrix) -> str:
    """Words such as "good: 0, 1, 2; bad: 8, 1, 0 (for approve, review, decline)", in the user's order."""
    class_order, action_order = stated_order(costs)
    rows = []
    for true in class_order:
        cells = ", ".join(str(costs._cells[true][taken]) for taken in action_order)
        rows.append(f"{costs.classes[true]}: {cells}")
    actions = ", ".join(str(costs.actions[taken]) for taken in action_order)
    return f"{'; '.join(rows)} (for {actions})"
