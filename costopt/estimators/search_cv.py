"""The joint search as a scikit-learn classifier."""

import copy
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from costopt.data.atomic import atomic_write
from costopt.decisions.arrays import Floats
from costopt.decisions.constraints import Constraint
from costopt.decisions.costs import CostMatrix
from costopt.estimators.base import CostClassifier
from costopt.estimators.launch import Gathered, Launch
from costopt.estimators.recoding import classes_of_caller
from costopt.reporting.evaluation import Evaluation, evaluate
from costopt.reporting.scored import scored
from costopt.reporting.summary import summary_html, summary_text
from costopt.search.budget import Budget
from costopt.search.pools import count_cores
from costopt.search.problem import Options, Problem
from costopt.search.records import STUDY_FORMAT_VERSION
from costopt.search.result import trial_table
from costopt.tracking.quiet import without_autologging
from costopt.training.model import CostModel, parts_of


class CostSearchCV(CostClassifier):
    """Search XGBoost's parameters and the decision thresholds together, for the lowest cross-validated cost.

    Parameters
    ----------
    costs : what each action costs for each true class.
    strategy : "threshold", "metacost", or a list of both, to be searched as a parameter.
    n_bags : MetaCost's number of bootstrap models.
    thresholds : "solve" finds them inside each trial, and "sample" has the sampler propose them. "theoretical" takes
        them from the costs, "argmax" takes the highest score, and a dict by label fixes them. "auto" is "argmax" for
        MetaCost without constraints, and "solve" otherwise.
    rule : "expected_cost", or "ratio" for the class with the highest probability over its threshold.
    constraints : a list of `MinRecall`, `MinPrecision` and `MaxRate`. They hold on average, not in each batch.
    search_space : Optuna distributions or fixed values by parameter name, laid over the default space.
    n_trials : the study's total of complete and pruned trials.
    timeout : seconds after which no new trial starts.
    patience : stop after this many trials without a real improvement.
    cv : a number of stratified, shuffled folds, a scikit-learn splitter, or index pairs.
    refit : "average" of the fold models, a "single" booster on all rows, or a "blend" of the two. "auto" is "blend",
        or "average" for MetaCost, or "single" if some rows are never held out.
    preprocessor : a scikit-learn transformer, fitted inside each training fold.
    sampler, pruner : any of Optuna's. `pruner=None` turns pruning off.
    ignore : columns of X that are not features.
    column_types : "number", "category", "date" or a strftime format, by column, where `schema_` should differ.
    study_name : a named study is stored, and resumes when fitted again.
    storage : a database URL, a journal file's path, or an Optuna storage. By default a journal under mlruns/.
    if_exists : "resume", or "new" to start afresh beside the old study.
    tracking : True, False, an MLflow tracking URI, or an `MLflowTracker`.
    client : a Dask client or its scheduler's address, to train on that cluster.
    n_jobs : the number of cores, all by default. The same seed and `n_jobs` give the same study.
    device : "cpu" or "cuda".
    random_state : the seed.
    verbose : 0 is silent.

    Attributes
    ----------
    estimated_cost_ : the cost per row to expect on new data, as `.value`, `.low` and `.high`.
    best_cost_ : the chosen trial's cost in the search. It was chosen for being low, so do not quote it.
    best_estimator_ : the `CostModel`, which predicts alone and can be saved.
    best_params_, best_strategy_, best_trial_, thresholds_ : the chosen trial's settings, number and thresholds.
    schema_ : how each column is read, as a DataFrame with `kind` and `note`.
    cv_results_, study_ : every trial, as a dict of columns and as the `optuna.Study`.
    run_id_, model_uri_ : the parent run and the servable model in MLflow, or None.
    """

    def __init__(
        self,
        costs: CostMatrix,
        *,
        strategy: str | Sequence[str] = "threshold",
        n_bags: int = 10,
        thresholds: str | Mapping[Any, float] = "auto",
        rule: str = "expected_cost",
        constraints: Sequence[Constraint] | None = None,
        search_space: Mapping[str, Any] | None = None,
        n_trials: int | None = 50,
        timeout: float | None = None,
        patience: int | None = None,
        cv: Any = 5,
        refit: str = "auto",
        preprocessor: Any = None,
        sampler: Any = None,
        pruner: Any = "auto",
        ignore: Any = None,
        column_types: Mapping[Any, str] | None = None,
        study_name: str | None = None,
        storage: Any = None,
        if_exists: str = "resume",
        tracking: Any = True,
        client: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: int = 1,
    ) -> None:
        self.costs = costs
        self.strategy = strategy
        self.n_bags = n_bags
        self.thresholds = thresholds
        self.rule = rule
        self.constraints = constraints
        self.search_space = search_space
        self.n_trials = n_trials
        self.timeout = timeout
        self.patience = patience
        self.cv = cv
        self.refit = refit
        self.preprocessor = preprocessor
        self.sampler = sampler
        self.pruner = pruner
        self.ignore = ignore
        self.column_types = column_types
        self.study_name = study_name
        self.storage = storage
        self.if_exists = if_exists
        self.tracking = tracking
        self.client = client
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "CostSearchCV":
        """Run the study. After Ctrl-C, which is raised as usual, this search holds the best model so far."""
        launch = Launch(
            budget=Budget.checked(self.n_trials, self.timeout, self.patience),
            cores=count_cores(self.n_jobs),
            **{field.name: getattr(self, field.name) for field in fields(Launch) if hasattr(self, field.name)},
        )
        options = Options(**{field.name: getattr(self, field.name) for field in fields(Options)})
        gathered = Gathered()
        # The matrices here are narrow, so BLAS threads gain nothing, and their spinning takes cores from XGBoost.
        with threadpool_limits(1, "blas"):
            with without_autologging():
                stored = launch.stored_spec()
                version = stored["format_version"] if stored else STUDY_FORMAT_VERSION
                seed = launch.seed(self.random_state, stored)
                problem = Problem(X, y, self._costs_for(y), sample_weight, groups, options, seed, version)
            try:
                launch.run(problem, gathered)
            finally:
                self._keep(gathered)
        if self.verbose:
            hint = "\nSee every trial with: costopt ui" if self.model_uri_ else ""
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # A cp1252 console lacks most characters.
            print((summary_text(self._result) + hint).encode(encoding, "backslashreplace").decode(encoding))
        return self

    def _keep(self, gathered: Gathered) -> None:
        if gathered.result is None or gathered.study is None:
            return
        result = self._result = gathered.result
        self._describe(result.model.costs, parts_of(result.model).ensemble.schema.inputs)
        self.best_estimator_ = result.model
        self.best_params_ = copy.deepcopy(result.params)
        self.best_strategy_ = result.params["strategy"]
        self.best_trial_ = result.number
        self.best_cost_ = result.cv_cost
        self.estimated_cost_ = result.estimate
        self.thresholds_ = result.model.thresholds_
        self.schema_ = result.model.schema_
        self.cv_results_ = trial_table(result.trials)
        self.study_, self.run_id_, self.model_uri_ = gathered.study, gathered.run_id, gathered.model_uri

    @property
    def _model(self) -> CostModel:
        check_is_fitted(self)
        return self.best_estimator_

    @property
    def feature_importances_(self) -> pd.Series:
        return self._model.feature_importances_

    def predict(self, X: Any) -> NDArray[Any]:
        """The action for each row."""
        return self._model.predict(X)

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities of the true classes, in the order of `classes_`."""
        return self._model.predict_proba(X)

    def expected_costs(self, X: Any) -> pd.DataFrame:
        """Each action's expected cost on each row, for ranking a queue."""
        return self._model.expected_costs(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean cost per row, so that higher is better."""
        return self._model.score(X, y, sample_weight)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Evaluation:
        """The cost, savings and confusion table on rows that the search has not seen."""
        return evaluate(self._model, X, y, sample_weight, groups)

    def report(
        self, path: str | os.PathLike[str], X: Any = None, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> None:
        """Write a one-page HTML report, on the held-out X and y if given, and otherwise on the out-of-fold rows."""
        from costopt.reporting.report import draw_all, report_html

        check_is_fitted(self)
        rows = scored(self, X, y, sample_weight, groups)
        page = report_html(self._result, rows, draw_all(self._result, rows), self.study_.study_name)
        with atomic_write(path) as stream:
            stream.write(page.encode())

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        if not hasattr(self, "_result"):
            return super()._repr_mimebundle_(**kwargs)
        return {"text/plain": summary_text(self._result), "text/html": summary_html(self._result)}

    def _html_repr(self) -> str:
        return summary_html(self._result) if hasattr(self, "_result") else super()._html_repr()

    def __sklearn_clone__(self) -> "CostSearchCV":
        """A connection is shared with a clone, since it cannot be copied."""
        given = self.get_params(deep=False)
        cloned = type(self)(
            **{name: one if name in ("client", "storage") else clone(one, safe=False) for name, one in given.items()}
        )
        if (request := getattr(self, "_metadata_request", None)) is not None:  # What set_fit_request stored.
            cloned._metadata_request = copy.deepcopy(request, {id(self): cloned})
        if classes := self._outer_classes or classes_of_caller():
            cloned._outer_classes = classes
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
