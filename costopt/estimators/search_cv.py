"""The joint search as a scikit-learn classifier."""

import copy
import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from costopt.data.atomic import atomic_write
from costopt.decisions.constraints import Constraint
from costopt.decisions.costs import CostMatrix
from costopt.estimators.base import CostClassifier
from costopt.model.cost_model import CostModel
from costopt.reporting.evaluation import Evaluation, evaluate
from costopt.reporting.scored import scored
from costopt.reporting.summary import summary_html, summary_text
from costopt.search.config import Config
from costopt.search.objective import Objective
from costopt.search.result import StudyResult, trial_table
from costopt.search.study_run import StudyRun
from costopt.tracking.quiet import without_autologging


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
        self._store(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "CostSearchCV":
        """Run the study. After Ctrl-C, which is raised as usual, this search holds the best model so far."""
        run = StudyRun(config := Config.of(vars(self)))
        # The matrices here are narrow, so BLAS threads gain nothing, and their spinning takes cores from XGBoost.
        with threadpool_limits(1, "blas"):
            with without_autologging():
                objective = Objective(X, y, self._costs_for(y), sample_weight, groups, config, *run.seed_and_format())
            open_logger = None
            if config.tracking is not False:
                from costopt.tracking.callback import logger_opener

                open_logger = logger_opener(config.tracking)
            try:
                run.run(objective, open_logger)
            finally:
                self._keep(run)
        if config.verbose:
            hint = "\nSee every trial with: costopt ui" if self.model_uri_ else ""
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # A cp1252 console lacks most characters.
            print((summary_text(self._result) + hint).encode(encoding, "backslashreplace").decode(encoding))
        return self

    def _keep(self, run: StudyRun) -> None:
        if run.result is None or run.study is None:
            return
        result = self._result = run.result
        self._set_model(result.model)
        self.best_estimator_, self.schema_ = result.model, result.model.schema_
        self.best_params_, self.best_strategy_ = copy.deepcopy(result.params), result.params["strategy"]
        self.best_trial_, self.best_cost_, self.estimated_cost_ = result.number, result.cv_cost, result.estimate
        self.cv_results_, self.study_ = trial_table(result.trials), run.study
        self.run_id_, self.model_uri_ = (getattr(run.logger, name, None) for name in ("run_id", "model_uri"))

    def __cost_model__(self) -> CostModel:
        check_is_fitted(self)
        return self.best_estimator_

    def __study_result__(self) -> StudyResult:
        check_is_fitted(self)
        return self._result

    @property
    def feature_importances_(self) -> pd.Series:
        return self.__cost_model__().feature_importances_

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Evaluation:
        """The cost, savings and confusion table on rows that the search has not seen."""
        return evaluate(self, X, y, sample_weight, groups)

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

    @property
    def _repr_html_(self) -> Any:
        return partial(summary_html, self._result) if hasattr(self, "_result") else super()._repr_html_

    def __sklearn_clone__(self) -> "CostSearchCV":
        """A connection is shared with a clone, since it cannot be copied."""
        shared = {name: getattr(self, name) for name in ("client", "storage")}
        bare = copy.copy(self)
        bare.__dict__.update(dict.fromkeys(shared))
        return super(CostSearchCV, bare).__sklearn_clone__().set_params(**shared)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
