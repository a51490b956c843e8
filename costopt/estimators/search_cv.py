"""The joint search as a scikit-learn classifier."""

import copy
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import optuna
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from costopt._base.autologging import without_autologging
from costopt._base.collector import collector_paused
from costopt._base.tables import is_partitioned
from costopt.api.cost_model import CostModel, evaluate
from costopt.api.cost_objective import CostObjective
from costopt.data.dataset import Dataset
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix
from costopt.estimators.base import CostClassifier, of_its_model
from costopt.model.recipe import Inherited
from costopt.reporting.decided_rows import model_in
from costopt.reporting.evaluation import Evaluation
from costopt.reporting.notebook import is_shown_in_this_cell, note_shown
from costopt.reporting.summary import summary_html, summary_text
from costopt.search.config import Config
from costopt.search.objective import logger_of
from costopt.search.pipeline import Source
from costopt.search.renewing import options_of, renewed_rows
from costopt.search.result import StudyResult, trial_table
from costopt.search.study_run import Bookmark, StudyRun
from costopt.search.trials.sampler import copy_of
from costopt.tracking.registry import register


class CostSearchCV(CostClassifier):
    """Search XGBoost's parameters and the decision thresholds together, for the lowest cross-validated cost.

    Parameters
    ----------
    costs : CostMatrix
        What each action costs for each true class.
    estimator : scikit-learn classifier or pipeline, optional
        It takes XGBoost's place, and `search_space` names its parameters as "estimator__C". It has no default space.
    strategy : str or list of str, default="threshold"
        "threshold" or "metacost". With a list of both, each gets half of the trials.
    n_bags : int, default=10
        MetaCost's number of bootstrap models.
    thresholds : str or dict, default="auto"
        "solve" finds them inside each trial, and "sample" has the sampler propose them. "theoretical" takes them from
        the costs, "argmax" takes the highest score, and a dict by label fixes them. "auto" is "argmax" for MetaCost
        without constraints, and otherwise "solve".
    rule : {"expected_cost", "ratio"}, default="expected_cost"
        "ratio" decides the class with the highest probability over its threshold.
    constraints : list of MinRecall, MinPrecision, MaxRate and MinRatio, optional
        Limits that the decisions must keep.
    search_space : dict or function, optional
        Optuna distributions or fixed values by parameter name, laid over the default space. Or a function that takes
        an `optuna.Trial` and returns such a dict. `features` is "plain" or "derived", and both are tried by default.
        "threshold_<label>" gives a threshold its range or value.
    search_rest : bool, default=True
        False searches only what `search_space` names, and fixes the other parameters at the first trial's values.
    cv : int, splitter or list of index pairs, default=5
        A number means stratified, shuffled folds, or with `time` that many periods.
    time : column name or False, optional
        The column of dates or numbers that says when each row happened. Each fold is then a period, decided by a model
        of what was known before it, and the estimate is for the next period. Rows may come in any order.
        By default any dates are checked for drift afterwards, and False turns that off.
    label_delay : str, timedelta or number, optional
        How long an outcome takes to be known, such as "90D", or a number in the unit of `time`.
    refit : {"auto", "blend", "average", "single"}, default="auto"
        The final model: the "average" of the fold models, a "single" one on all rows, or a "blend" of the two. "auto"
        is "blend", or "average" for MetaCost, or trains on all rows if some are never held out. Except with "single",
        the best trial of each kind is blended in.
    companions : "auto" or dict of names to classifiers, optional
        Other kinds of model, trained on the same folds and blended with the boosters. "auto" is a network, two kinds of
        nearest neighbours and logistic regression.
    preprocessor : scikit-learn transformer, optional
        It is fitted inside each training fold.
    ignore : column name or list of them, optional
        Columns of X that are not features. Costs may still read them.
    column_types : dict, optional
        "number", "category", "text", "date", a date's strftime format, or a number's marks as "1.234,5" or
        "1,234.5", by column, where `schema_` should differ.
    n_jobs : int, optional
        The number of cores, all by default. The same seed and `n_jobs` give the same study.
    device : str, default="cpu"
        Or "cuda", or "cuda:N".
    start_from : fitted search, CostModel, dict of settings, or a list of these, optional
        Those settings are the first trials, and the search goes on from them.
    warm_start : bool, default=False
        With True, fitting this search again on the same rows goes on with its study, up to `n_trials` in all.
    n_trials : int or None, default=50
        The study's total of complete and pruned trials.
    timeout : float, optional
        Seconds after which no new trial starts.
    patience : int, optional
        Stop after this many trials without a real improvement.
    sampler : Optuna sampler, optional
        By default, a few presets and then TPE.
    pruner : Optuna pruner, "auto" or None, default="auto"
        "auto" is a `FoldPruner`, stricter from 8,000 rows, and None turns pruning off.
    callbacks : list of functions, optional
        Optuna's own: each gets the study and a trial that has ended, and may call `study.stop()`.
    study_name : str, optional
        A named study is stored, and resumes when fitted again.
    storage : str, path or Optuna storage, optional
        A database URL or a journal file. By default a journal under mlruns/.
    if_exists : {"resume", "new"}, default="resume"
        "new" starts afresh beside the old study.
    tracking : bool, str or MLflowTracker, default=True
        Whether, or to which URI, the study is logged in MLflow.
    client : Dask client or str, optional
        A client, or its scheduler's address, to train on that cluster. X and y may then be a Dask DataFrame and Series.
    random_state : int, optional
        The seed.
    verbose : int, default=1
        0 is silent.

    Attributes
    ----------
    estimated_cost_ : Estimate
        The cost per row to expect on new data, as `.value`, `.low` and `.high`.
    gain_ : Estimate
        How much less the model costs per new row than the study's first trial would, allowing for having chosen.
    best_cost_, best_score_ : float
        The chosen trial's cost in the search, and minus that. It was chosen for being low, so do not quote it.
    best_estimator_ : CostModel
        It predicts alone, and can be saved.
    best_params_, best_strategy_, best_trial_, thresholds_
        The chosen trial's settings, strategy, number and thresholds.
    leaderboard_ : DataFrame
        The complete trials, the chosen one first, each with its `difference` in cost from that one and a 95% interval.
    blend_ : Series
        The weight of "xgboost", or of the "estimator", and of each companion. One with 0 is not in the model.
    schema_ : DataFrame
        How each column is read.
    cv_results_, study_
        Every trial, as a dict of columns and as the `optuna.Study`.
    run_id_, model_uri_, tracking_uri_ : str or None
        The parent run and the servable model in MLflow, and the store that holds them, as MLflow's client takes it.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> bool(search.estimated_cost_.high < 0.5)  # Flagging every row would cost 0.5.
    True
    >>> search.predict(X[:4]).shape
    (4,)
    """

    _inherited: Inherited  # Only a search that `from_model` made has this.

    def __init__(
        self,
        costs: CostMatrix,
        *,
        estimator: Any = None,
        strategy: str | Sequence[str] = "threshold",
        n_bags: int = 10,
        thresholds: str | Mapping[Any, float] = "auto",
        rule: str = "expected_cost",
        constraints: Sequence[Constraint] | None = None,
        search_space: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None,
        search_rest: bool = True,
        start_from: Any = None,
        warm_start: bool = False,
        n_trials: int | None = 50,
        timeout: float | None = None,
        patience: int | None = None,
        cv: Any = 5,
        time: Any = None,
        label_delay: Any = None,
        refit: str = "auto",
        companions: str | Mapping[str, Any] | None = None,
        preprocessor: Any = None,
        sampler: Any = None,
        pruner: Any = "auto",
        callbacks: Sequence[Callable[..., Any]] | None = None,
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

    @classmethod
    def from_model(cls, model: Any, **changes: Any) -> "CostSearchCV":
        """An unfitted search with the options that made this model, but for any `changes`. It starts from its settings.

        Options that say where and how a study runs, such as `study_name`, `tracking` and `sampler`, are not kept.
        If the model had weights or groups, `fit` takes them from the same column of X, or asks for them.
        """
        options, inherited = options_of(model_in(model), changes)
        search = cls(**options)
        search._inherited = inherited
        return search

    @classmethod
    def from_study(cls, study: optuna.Study, objective: CostObjective) -> "CostSearchCV":
        """A fitted search for your own study of a `CostObjective`, with a leaderboard, plots and a report."""
        if not isinstance(study, optuna.Study) or not isinstance(objective, CostObjective):
            raise TypeError("from_study takes an optuna.Study, and the CostObjective that it has optimised.")
        result = objective.result(study)
        search = cls(**objective.options, n_trials=len(result.trials), tracking=False)
        search._keep(result, study, logger=logger_of(study, result))
        return search

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "CostSearchCV":
        """Run the study. After Ctrl-C, which is raised as usual, this search holds the best model so far."""
        # A search that `from_model` made finds its weights and groups in the columns of X that held the old model's.
        config, sample_weight, groups = renewed_rows(Config.of(vars(self)), X, sample_weight, groups)
        bookmark = getattr(self, "_bookmark", None)
        is_from_own_study = bookmark is None and hasattr(self, "study_")  # `from_study` leaves no bookmark.
        if config.warm_start and is_from_own_study:
            raise ValueError(
                "warm_start cannot go on with your own study. Call its optimize, and then from_study again."
            )
        run = StudyRun(config, bookmark)
        open_logger = _logger_opener(config.tracking)
        # The matrices here are narrow, so BLAS threads gain nothing, and their spinning takes cores from XGBoost.
        with threadpool_limits(1, "blas"), without_autologging(), ExitStack() as stack:
            if is_partitioned(X):
                from costopt.distributed.source import partitioned_source  # Dask is optional.

                source = stack.enter_context(
                    partitioned_source(X, y, self.costs, sample_weight, groups, config, run.seed)
                )
            else:
                data = Dataset.checked(X, y, self._costs_for(y), sample_weight, groups, config.column_types)
                source = Source(data, config)
            try:
                run.run(source, open_logger)
            finally:
                if run.result is not None and run.study is not None:
                    self._keep(run.result, run.study, run.bookmark, run.logger)
        if config.verbose:
            self._print_summary()
        return self

    def _keep(
        self, result: StudyResult, study: optuna.Study, bookmark: Bookmark | None = None, logger: Any = None
    ) -> None:
        """Set the fitted attributes from a study's result. `warm_start` goes on from the `bookmark`."""
        self._result = result
        self._bookmark = bookmark
        self._set_model(result.model)
        self.best_estimator_ = self._model
        self.schema_ = result.model.schema_table
        self.best_params_ = copy.deepcopy(result.best_params)
        self.best_strategy_ = result.params["strategy"]
        self.best_trial_ = result.number
        self.best_cost_ = result.cv_cost
        self.best_score_ = -result.cv_cost
        self.estimated_cost_ = result.estimate
        self.gain_ = result.gain.per_row
        self.blend_ = result.members.weight.copy()
        self.leaderboard_ = result.leaderboard.copy()
        self.cv_results_ = trial_table(result.trials)
        self.study_ = study
        self._keep_place_in_mlflow(logger)

    def _keep_place_in_mlflow(self, logger: Any) -> None:
        """Set the attributes that say where the study was logged. Without a logger they are None."""
        if logger is None:
            self._logged_model = self.run_id_ = self.model_uri_ = self.tracking_uri_ = None
            return
        self._logged_model = logger.model
        self.run_id_ = logger.run_id
        self.model_uri_ = logger.model_uri
        self.tracking_uri_ = logger.tracking_uri

    def _print_summary(self) -> None:
        summary = summary_text(self._result)
        if self.model_uri_:
            summary += "\nSee every trial with: costopt ui"
        encoding = getattr(sys.stdout, "encoding", None)
        if not encoding:
            encoding = "utf-8"
        # A cp1252 console lacks most characters, so those are escaped.
        print(summary.encode(encoding, "backslashreplace").decode(encoding))
        note_shown(self._result)

    def __cost_model__(self) -> CostModel:
        check_is_fitted(self)
        return self.best_estimator_

    def __study_result__(self) -> StudyResult:
        """The study's trials and out-of-fold rows. Plots and reports tell a search from a model by this method."""
        check_is_fitted(self)
        return self._result

    @property
    def feature_importances_(self) -> pd.Series:
        """Each feature's share of the total gain, by name."""
        return self.__cost_model__().feature_importances_

    @property
    def derived_(self) -> pd.DataFrame:
        """The model's derived columns: each one's `kind`, its input `columns`, and its `share` of the gain."""
        return self.__cost_model__().derived_

    def register(self, name: str, alias: str | None = None) -> str:
        """Add the logged model to the registry of the study's own store, linked to its run. Gives the version's URI."""
        check_is_fitted(self)
        if self._logged_model is None:
            raise ValueError(
                "This study's model is not in MLflow, so it cannot be registered. Fit with tracking on, or if the "
                "server was down, fit the named study again."
            )
        return register(self._logged_model, name, alias)

    explain = of_its_model(CostModel.explain)
    reasons = of_its_model(CostModel.reasons)
    to_xgboost = of_its_model(CostModel.to_xgboost)
    to_onnx = of_its_model(CostModel.to_onnx)

    def evaluate(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        by: Any = None,
        costs: CostMatrix | None = None,
        decisions: Any = None,
    ) -> Evaluation:
        """As `costopt.evaluate`: on the held-out X and y if given, and otherwise on the out-of-fold rows."""
        return evaluate(self, X, y, sample_weight, groups, by=by, costs=costs, decisions=decisions)

    def report(
        self,
        path: str | os.PathLike[str],
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        incumbent: Any = None,
        by: Any = None,
    ) -> None:
        """Write a one-page HTML report, on the held-out X and y if given, and otherwise on the out-of-fold rows.

        `incumbent` needs X and y. See `CostModel.report`.
        """
        from costopt.reporting.report import write_report

        check_is_fitted(self)
        write_report(self, path, X, y, sample_weight, groups, incumbent, by, self.study_name)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """What a notebook shows: the study's summary once it is fitted, unless `fit` has just printed that."""
        if not hasattr(self, "_result"):
            return super()._repr_mimebundle_(**kwargs)
        if is_shown_in_this_cell(self._result):
            return {"text/plain": "CostSearchCV, fitted", "text/html": ""}
        return {"text/plain": summary_text(self._result), "text/html": summary_html(self._result)}

    @property
    def _repr_html_(self) -> Any:
        """A function that gives the HTML that a notebook shows. It is a property because scikit-learn's own is one."""
        if not hasattr(self, "_result"):
            return super()._repr_html_
        return lambda: self._repr_mimebundle_()["text/html"]

    def __sklearn_clone__(self) -> "CostSearchCV":
        """An unfitted copy that shares some options with this search.

        Connections cannot be copied, and callbacks and the models to start from must keep their state. The sampler is
        not shared. It is copied apart from the other options, since it may hold a lock that `deepcopy` fails on.
        """
        shared = {name: getattr(self, name) for name in ("client", "storage", "start_from", "callbacks")}
        shared["sampler"] = copy_of(self.sampler)
        # scikit-learn copies every option deeply. So it clones a search in which these are None, and they are put back.
        without_shared = copy.copy(self)
        without_shared.__dict__.update(dict.fromkeys(shared))
        twin = super(CostSearchCV, without_shared).__sklearn_clone__()
        twin.set_params(**shared)
        if "_inherited" in vars(self):
            twin._inherited = self._inherited
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags


def _logger_opener(tracking: Any) -> Any:
    """The function that opens a study's MLflow logger, or None without tracking, which needs no imports."""
    if tracking is False:
        return None
    with collector_paused():  # MLflow is imported faster while the garbage collector rests.
        from costopt.tracking.callback import destination_of
        from costopt.tracking.study_logger import StudyLogger

    return partial(StudyLogger, destination=destination_of(tracking))
