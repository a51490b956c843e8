"""The Optuna plugin: the objective, under its public signature."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from costopt.data.seeds import seed_from
from costopt.decisions.constraints import Constraint
from costopt.decisions.costs import CostMatrix
from costopt.decisions.intervals import Estimate
from costopt.learners.xgboost_checks import check_device
from costopt.model.cost_model import CostModel
from costopt.search.config import Config
from costopt.search.objective import Objective
from costopt.search.winner import choose_winner


class CostObjective(Objective):
    """An Optuna objective: the cross-validated cost per row of XGBoost and its thresholds, to be minimised.

    The options are those of `CostSearchCV`. Without a `random_state` the seed is 0, so that every process that works
    on a study draws the same folds.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        costs: CostMatrix,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        strategy: str | Sequence[str] = "threshold",
        n_bags: int = 10,
        thresholds: str | Mapping[Any, float] = "auto",
        rule: str = "expected_cost",
        constraints: Sequence[Constraint] | None = None,
        search_space: Mapping[str, Any] | None = None,
        cv: Any = 5,
        refit: str = "auto",
        preprocessor: Any = None,
        ignore: Any = None,
        column_types: Mapping[Any, str] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        config, seed = Config.of(locals()), 0 if random_state is None else seed_from(random_state)
        check_device(device)
        super().__init__(X, y, costs, sample_weight, groups, config, seed)

    def best_trial(self, study: optuna.Study) -> FrozenTrial:
        """The trial that `best_model` is built from. It is ranked by a steadier score than `study.best_trial`."""
        return choose_winner(self.problem, study)[0][0]

    def best_model(self, study: optuna.Study) -> CostModel:
        """The best trial's model. It is retrained if another process ran that trial."""
        return self.result(study).model

    def estimated_cost(self, study: optuna.Study) -> Estimate:
        """What `best_model` should cost per new row. The study's best value is lower, having been picked as such."""
        return self.result(study).estimate
