"""The Optuna plugin."""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from costopt.data.seeds import seed_from
from costopt.decisions.constraints import Constraint
from costopt.decisions.costs import CostMatrix
from costopt.decisions.uncertainty import Estimate
from costopt.search import records
from costopt.search.pools import LocalPool, count_cores
from costopt.search.problem import Options, Problem
from costopt.search.result import StudyResult, conclude, winner_of
from costopt.search.spec import ESSENTIAL, adopt, stored_spec
from costopt.search.trial_run import BestFits, TrialRun
from costopt.training.boosting import check_device
from costopt.training.model import CostModel

# A callback is given the study but not its objective, and a tracker needs that to log the model.
objectives: "weakref.WeakKeyDictionary[optuna.Study, CostObjective]" = weakref.WeakKeyDictionary()
trials_started: "weakref.WeakKeyDictionary[optuna.Study, int]" = weakref.WeakKeyDictionary()


class CostObjective:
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
        check_device(device)
        self._cores = count_cores(n_jobs)
        options = Options(
            strategy=strategy, n_bags=n_bags, thresholds=thresholds, rule=rule, constraints=constraints,
            search_space=search_space, cv=cv, refit=refit, preprocessor=preprocessor, ignore=ignore, device=device,
            column_types=column_types,
        )  # fmt: skip
        seed = 0 if random_state is None else seed_from(random_state)
        self._arguments = X, y, costs, sample_weight, groups, options, seed
        self._problem = Problem(*self._arguments)
        self._best = BestFits()
        self._concluded: tuple[Any, StudyResult] | None = None

    def __call__(self, trial: optuna.Trial) -> float:
        trials_started[trial.study] = trials_started.get(trial.study, 0) + 1
        if objectives.get(trial.study) is not self:
            self._adopt(trial.study)
        with closing(LocalPool(self._problem.trainer, self._cores)) as pool:
            try:
                run, cost = TrialRun(self._problem, trial, pool, self._best), None
                while cost is None:
                    while len(run.jobs) < pool.width and run.submit_next():
                        pass
                    cost = run.advance()
            except optuna.TrialPruned:
                raise
            except Exception as error:
                trial.set_user_attr(records.ERROR, f"{type(error).__name__}: {error}"[:2000])
                raise
        return cost

    def best_trial(self, study: optuna.Study) -> FrozenTrial:
        """The trial that `best_model` is built from. It is ranked by a steadier score than `study.best_trial`."""
        return winner_of(self._problem, study)[0][0]

    def best_model(self, study: optuna.Study) -> CostModel:
        """The best trial's model. It is retrained if another process ran that trial."""
        return result_of(self, study).model

    def estimated_cost(self, study: optuna.Study) -> Estimate:
        """What `best_model` should cost per new row. The study's best value is lower, having been picked as such."""
        return result_of(self, study).estimate

    def _adopt(self, study: optuna.Study) -> None:
        if study.directions != [optuna.study.StudyDirection.MINIMIZE]:
            raise ValueError("CostObjective gives one cost, so create the study with direction='minimize'.")
        version = (stored_spec(study) or {}).get("format_version", records.STUDY_FORMAT_VERSION)
        if version != self._problem.format_version:
            self._problem, self._best = Problem(*self._arguments, version), BestFits()
        adopt(study, self._problem.spec, ESSENTIAL, "Give this objective a study of its own.")
        objectives[study] = self


def result_of(objective: CostObjective, study: optuna.Study) -> StudyResult:
    objective._adopt(study)
    state = study.study_name, [(trial.number, trial.datetime_start) for trial in records.finished(study)]
    if objective._concluded is None or objective._concluded[0] != state:
        with closing(LocalPool(objective._problem.trainer, objective._cores)) as pool:
            objective._concluded = state, conclude(objective._problem, study, objective._best, pool, objective._cores)
    return objective._concluded[1]
