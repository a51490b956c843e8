"""The Optuna plugin: the objective, under its public signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import optuna
from optuna.trial import BaseTrial, FixedTrial, FrozenTrial

from costopt._base.arrays import seed_from
from costopt._base.autologging import without_autologging
from costopt.api.cost_model import CostModel
from costopt.data.dataset import Dataset
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.intervals import Estimate
from costopt.learners.boosters.parameters import check_device
from costopt.search.config import Config
from costopt.search.final.finishing import Fit
from costopt.search.objective import Objective, link
from costopt.search.opening import join_own_study, study_to_conclude
from costopt.search.preparing import prepare
from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.search.trials.sampler import check_sampler

_ROWS = ("X", "y", "sample_weight", "groups")


class CostObjective(Objective):
    """An Optuna objective: the cross-validated cost per row of XGBoost and its thresholds, to be minimised.

    It can be pickled, and can be one of several objectives. Each complete trial gets the user attributes `recall`,
    `precision` and `rate`: dicts whose keys are the labels as text. It also takes a `FixedTrial`, and fills in what
    that lacks from the first preset.

    Parameters
    ----------
    X : DataFrame, array or sparse matrix
        The training rows.
    y : array
        Their labels.
    costs : CostMatrix
        What each action costs for each true class.
    sample_weight : array, optional
        How much each row counts.
    groups : array, optional
        Rows with the same value, such as one customer's, are not independent.
    estimator, strategy, n_bags, thresholds, rule, constraints, search_space, cv, time, label_delay : optional
        What is searched and how it is judged, as for `CostSearchCV`.
    search_rest, refit, companions, preprocessor, ignore, column_types, n_jobs, device : optional
        How the model is made, as for `CostSearchCV`.
    random_state : int, optional
        The seed. By default 0, so that every process that works on a study draws the same folds.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> import optuna
    >>> objective = costopt.CostObjective(X, y, costs)
    >>> study = optuna.create_study(pruner=costopt.FoldPruner())
    >>> study.optimize(objective, n_trials=3)
    >>> sorted(objective.best_trial(study).user_attrs["recall"])
    ['0', '1']
    >>> objective.best_model(study).predict_proba(X).shape
    (300, 2)
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        costs: CostMatrix,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        estimator: Any = None,
        strategy: str | Sequence[str] = "threshold",
        n_bags: int = 10,
        thresholds: str | Mapping[Any, float] = "auto",
        rule: str = "expected_cost",
        constraints: Sequence[Constraint] | None = None,
        search_space: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None,
        search_rest: bool = True,
        cv: Any = 5,
        time: Any = None,
        label_delay: Any = None,
        refit: str = "auto",
        companions: str | Mapping[str, Any] | None = None,
        preprocessor: Any = None,
        ignore: Any = None,
        column_types: Mapping[Any, str] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        arguments = locals()
        # These are the options that a `CostSearchCV` has too.
        option_names = [name for name in inspect.signature(CostObjective).parameters if name not in _ROWS]
        self.options = {name: arguments[name] for name in option_names}
        seed = 0 if random_state is None else seed_from(random_state)
        check_device(device)
        data = Dataset.checked(X, y, costs, sample_weight, groups, column_types)
        config = Config.of(self.options)
        self.options["cv"] = config.cv  # An iterator has been used up, and is now a list.
        with without_autologging():
            super().__init__(prepare(data, config, seed))

    def __call__(self, trial: BaseTrial) -> float:
        """Run a trial and give its cost.

        In a study, an error is recorded on its trial and linked to the study, so that a tracker can find which failed.
        """
        if isinstance(trial, FrozenTrial):
            # A finished trial is run again from its parameters, and stays as it is.
            return self._cost(FixedTrial(trial.params))
        if not isinstance(trial, optuna.Trial):
            return self._cost(trial)
        try:
            join_own_study(trial.study, self, adds_trials=True)  # This refuses a study that is of another task.
            check_sampler(trial.study.sampler, self.setup.space)
            return self._cost(trial)
        except optuna.TrialPruned:
            raise
        except BaseException as error:
            records.record_error(trial, error)
            link(error, trial.study)
            raise

    @without_autologging()
    def _cost(self, trial: BaseTrial) -> float:
        """Run the trial through its folds, and give its cost. This raises TrialPruned if the pruner stops it."""
        with closing(self.open_pool()) as pool:
            run = self.start(trial, pool)
            cost = None
            while cost is None:
                cost = run.advance(pool.width)
        return cost

    def best_trial(self, study: optuna.Study) -> FrozenTrial:
        """The trial that `best_model` is built from: the cheapest that meets the constraints."""
        join_own_study(study, self, adds_trials=False)
        return study_to_conclude(study, None, self.setup, self).winner

    def best_model(self, study: optuna.Study, trial: Any = None) -> CostModel:
        """The model of the best trial, or of `trial`, which is a trial or its number. It is retrained if need be."""
        return CostModel(self.result(study, number=_number_of(trial)).model)

    def estimated_cost(self, study: optuna.Study, trial: Any = None) -> Estimate:
        """What `best_model` should cost per new row. The study's best value is lower, having been picked as such."""
        return self.result(study, number=_number_of(trial)).estimate

    @without_autologging()
    def result(
        self, study: optuna.Study, pool: Any = None, number: int | None = None, fit_whole: Fit | None = None
    ) -> StudyResult:
        """The model of the best trial, or of the one with this number, with its out-of-fold rows.

        `pool` runs the fits, and one is opened if none is given. It also trains each model of all the rows, unless
        `fit_whole` is given: a function that takes the `FitRequest` for such a model, and gives its `FoldFit`.
        """
        join_own_study(study, self, adds_trials=False)
        # Trials from an older costopt held out other rows, so the best are run again in a new study. `opened.study` is
        # that new study if it has the winner, and is otherwise `study`.
        opened = study_to_conclude(study, number, self.setup, self)
        return super().result(opened.study, pool, opened.number, fit_whole)


def _number_of(trial: Any) -> int | None:
    """The number of a trial. A number, or None, stays as it is."""
    return getattr(trial, "number", trial)
