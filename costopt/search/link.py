"""From a user's own study to the objective that ran it."""

from typing import Any

import optuna

from costopt.search.objective import Objective


class Link:
    """Optuna gives a callback the study but not its objective, and calls none for a trial that raises.

    So the objective is left on the `Study` object, and the study on the error. Pickling either drops the link.
    """

    def __init__(self, target: Any = None) -> None:
        self.target = target

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, ()


def objective_of(study: optuna.Study) -> Objective | None:
    return getattr(study, "costopt_link", Link()).target


def study_of(error: BaseException | None) -> optuna.Study | None:
    return getattr(error, "costopt_link", Link()).target
