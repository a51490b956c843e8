"""Notice labels that scikit-learn has recoded to 0..g−1, which would put the costs on the wrong classes."""

import inspect
from typing import Any

import numpy as np

from costopt._base.labels import listed
from costopt.decisions.costs.matrix import CostMatrix, named_positive


def classes_of_caller() -> list[Any] | None:
    """The labels known to the part of scikit-learn that is cloning a classifier, if any.

    After recoding, the labels 1 and 2 look just like a true 0 and 1, and `fit` is told nothing. The call stack is
    the only place where the original labels can be found.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(
            ("sklearn.ensemble", "sklearn.model_selection", "sklearn.multiclass")
        ):
            for held in list(frame.f_locals.values()):
                classes = getattr(held, "__dict__", {}).get("classes_")
                if isinstance(classes, np.ndarray) and type(held).__module__.startswith("sklearn."):
                    return classes.tolist()
    return None


def refuse_recoded(y: Any, costs: Any, original: list[Any] | None) -> None:
    if original is None or not isinstance(costs, CostMatrix) or getattr(y, "dtype", np.dtype("O")).kind not in "iu":
        return
    given, positive = set(np.unique(y).tolist()), named_positive(costs)
    named = costs.classes if positive is None else [positive]
    is_recoded = given <= set(range(len(original))) and not given <= set(original)
    if is_recoded and any(label in original and original.index(label) != label for label in named):
        raise ValueError(
            f"The labels {listed(original)} were recoded to {listed(sorted(given))} before this fit, as "
            "VotingClassifier and cross_val_predict do, so the costs would go to the wrong classes. Encode y as "
            "0, 1, 2... yourself, in sorted order, and state the costs in those codes."
        )
