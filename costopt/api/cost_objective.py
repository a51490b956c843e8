"""The Optuna plugin: the objective, under its public signature."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from costopt._base.numbers import TwoReadings
from costopt._base.seeds import seed_from
from costopt.api.cost_model import CostModel
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix
from costopt.decisions.intervals import Estimate
from costopt.learners.xgboost.checks import check_device
from costopt.search.config import Config
from costopt.search.final.winner import choose_winner
from costopt.search.link import Link, objective_of
from costopt.search.objective import Objective
from costopt.search.problem import Problem
from costopt.search.storage import records
from costopt.search.storage.spec import FREE_IN_OWN_STUDY, store_or_check_spec, stored_spec
from costopt.search.study_defaults import LATEST, defaults_of
from costopt.search.trials.suggestions import check_sampler


class CostObjective(Objective):
    """An Optuna objective: the cross-validated cost per row of XGBoost and its thresholds, to be minimised.

    It can be pickled, and can be one of several objectives. Each complete trial gets the user attributes `recall`,
    `precision` and `rate`: dicts whose keys are the labels as text.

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
    estimator : scikit-learn classifier or pipeline, optional
        It takes XGBoost's place, and `search_space` names its parameters as "estimator__C". It has no default space.
    strategy : str or list of str, default="threshold"
        "threshold" or "metacost". A list is searched as a parameter.
    n_bags : int, default=10
        MetaCost's number of bootstrap models.
    thresholds : str or dict, default="auto"
        "solve" finds them inside each trial, and "sample" has the sampler propose them. "theoretical" takes them from
        the costs, "argmax" takes the highest score, and a dict by label fixes them. "auto" is "argmax" for MetaCost
        without constraints, and otherwise "solve".
    rule : {"expected_cost", "ratio"}, default="expected_cost"
        "ratio" decides the class with the highest probability over its threshold.
    constraints : list of MinRecall, MinPrecision and MaxRate, optional
        Limits that the decisions must keep.
    search_space : dict, optional
        Optuna distributions or fixed values by parameter name, laid over the default space.
    cv : int, splitter or list of index pairs, default=5
        A number means stratified, shuffled folds, or with `time` that many periods.
    time : column name, optional
        The column of dates or numbers that says when each row happened. Each fold is then a period, decided by a model
        of what was known before it, and the estimate is for the next period. Rows may come in any order.
    label_delay : str, timedelta or number, optional
        How long an outcome takes to be known, such as "90D", or a number in the unit of `time`.
    refit : {"auto", "blend", "average", "single"}, default="auto"
        The final model: the "average" of the fold models, a "single" one on all rows, or a "blend" of the two. "auto"
        is "blend", or "average" for MetaCost, or "single" if some rows are never held out.
    companions : "auto" or dict of names to classifiers, optional
        Other kinds of model, trained on the same folds and blended with the boosters. "auto" is a network, two kinds of
        nearest neighbours and logistic regression.
    preprocessor : scikit-learn transformer, optional
        It is fitted inside each training fold.
    ignore : column name or list of them, optional
        Columns of X that are not features. Costs may still read them.
    column_types : dict, optional
        "number", "category", "date", a date's strftime format, or a number's marks as "1.234,5" or
        "1,234.5", by column, where `schema_` should differ.
    n_jobs : int, optional
        The number of cores, all by default. The same seed and `n_jobs` give the same study.
    device : str, default="cpu"
        Or "cuda", or "cuda:N".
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
        search_space: Mapping[str, Any] | None = None,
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
        config, seed = Config.of(locals()), 0 if random_state is None else seed_from(random_state)
        check_device(device)
        self._problem_with = partial(Problem.of, X, y, costs, sample_weight, groups, config, seed)
        self._for_old_studies: dict[int, Objective] = {}
        try:
            super().__init__(self._problem_with(LATEST))
        except TwoReadings as refusal:  # A stored study goes on as it began, and only `_join` sees which it is.
            super().__init__(self._problem_with(defaults_of({"format_version": 2})))
            warnings.warn(
                refusal.args[0] + " Until then, only a study from costopt 1.1 or earlier can run.", stacklevel=2
            )

    def __call__(self, trial: optuna.Trial) -> float:
        try:
            objective = self._join(trial.study)
            check_sampler(trial.study.sampler, objective.problem.space)
            with closing(objective.open_pool()) as pool:
                run = objective.start(trial, pool)
                while (cost := run.advance(pool.width)) is None:
                    pass
        except BaseException as error:
            if not isinstance(error, optuna.TrialPruned):
                records.record_error(trial, error)
                vars(error)["costopt_link"] = Link(trial.study)
            raise
        return cost

    def best_trial(self, study: optuna.Study) -> FrozenTrial:
        """The trial that `best_model` is built from: the cheapest that meets the constraints."""
        return choose_winner(self._join(study).problem, study)[0][0]

    def best_model(self, study: optuna.Study, trial: Any = None) -> CostModel:
        """The model of the best trial, or of `trial`, which is a trial or its number. It is retrained if need be."""
        return CostModel(self._join(study).result(study, number=getattr(trial, "number", trial)).model)

    def estimated_cost(self, study: optuna.Study, trial: Any = None) -> Estimate:
        """What `best_model` should cost per new row. The study's best value is lower, having been picked as such."""
        return self._join(study).result(study, number=getattr(trial, "number", trial)).estimate

    def _join(self, study: optuna.Study) -> Objective:
        """Check the study, and give its objective: this one, unless the study began with older defaults."""
        defaults = defaults_of(stored_spec(study))
        if defaults != self.problem.defaults and defaults.version not in self._for_old_studies:
            self._for_old_studies[defaults.version] = Objective(self._problem_with(defaults))
        objective = self._for_old_studies.get(defaults.version, self)
        if objective_of(study) is not objective:
            if optuna.study.StudyDirection.MINIMIZE not in study.directions:
                raise ValueError("CostObjective gives a cost, so create the study with direction='minimize'.")
            store_or_check_spec(
                study, objective.problem.spec, FREE_IN_OWN_STUDY, "Give this objective a study of its own."
            )
            vars(study)["costopt_link"] = Link(objective)
        return objective
