"""Every option of a study, checked. `CostSearchCV` documents them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from joblib import cpu_count
from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from costopt._base.arrays import whole_number
from costopt._base.ceilings import MAX_BOOSTERS
from costopt._base.labels import listed
from costopt.data.timeline import LABEL_DELAY, TIME
from costopt.decisions.rule import THRESHOLD_PREFIX
from costopt.learners.base import possible_values
from costopt.model.recipe import Inherited

REFITS = ("auto", "blend", "average", "single")
# A blend has a trial of each kind (plain or derived columns, with or without early stopping).
_MOST_BLENDED_TRIALS = 2 * 2
_N_AUTO_COMPANIONS = 4


@dataclass(kw_only=True)
class Config:
    """A study's options. Making one checks them, as far as that can be done without the rows.

    The options from `start_from` to `verbose` say how a study is run. A user's own Optuna study does not use them.
    """

    estimator: Any
    strategy: Any
    n_bags: Any
    thresholds: Any
    rule: Any
    constraints: Any
    search_space: Any
    cv: Any
    refit: Any
    companions: Any
    preprocessor: Any
    ignore: Any
    column_types: Any
    time: Any
    label_delay: Any
    n_jobs: Any
    device: Any
    random_state: Any
    search_rest: Any = True
    start_from: Any = None
    warm_start: Any = False
    n_trials: Any = 1
    timeout: Any = None
    patience: Any = None
    sampler: Any = None
    pruner: Any = None
    callbacks: Any = None
    study_name: Any = None
    storage: Any = None
    if_exists: Any = "resume"
    tracking: Any = False
    client: Any = None
    verbose: Any = 0
    checks_drift: bool = True  # Whether to look for drift along the dates. Passing `time`, even False, turns it off.
    given: Mapping[str, Any] = field(default_factory=dict)  # The options as the user gave them, for the model's recipe.
    inherited: Inherited = Inherited()  # From the model that this study renews.

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Config":
        """The options among these arguments. Any others are passed over."""
        options = {option.name: given[option.name] for option in fields(cls) if option.name in given}
        if isinstance(options["cv"], Iterator):
            options["cv"] = list(options["cv"])  # An iterator could be read only once.
        return cls(**options, given=options, inherited=given.get("_inherited", Inherited()))

    def __post_init__(self) -> None:
        if self.time is not None:
            self.checks_drift = False
        if self.time is False:
            self.time = None
        self._check_running()
        self._check_optuna_objects()
        self._check_time()
        self._check_budget()
        self._check_search_space()
        self._check_model()

    def _require(self, is_valid: bool, name: str, what: str, error: type[Exception] = ValueError) -> None:
        """Unless `is_valid`, say what the option of this name must be."""
        if not is_valid:
            raise error(f"{name} must be {what}, not {getattr(self, name)!r}.")

    def _check_running(self) -> None:
        self._require(self.if_exists in ("resume", "new"), "if_exists", "'resume' or 'new'")
        self._require(isinstance(self.warm_start, bool), "warm_start", "True or False")
        if self.study_name is not None:
            self._require(isinstance(self.study_name, str) and self.study_name != "", "study_name", "text, or None")
        if self.n_jobs is not None:
            is_count = isinstance(self.n_jobs, Integral) and self.n_jobs != 0
            self._require(is_count, "n_jobs", "a number of cores, or -1 for all")
        if self.estimator is not None:
            self._require(self.device == "cpu", "device", "'cpu' with an estimator, which has its own")

    def _check_optuna_objects(self) -> None:
        is_sampler = isinstance(self.sampler, BaseSampler | None)
        self._require(is_sampler, "sampler", "an instance of an Optuna sampler", TypeError)
        is_pruner = self.pruner == "auto" or isinstance(self.pruner, BasePruner | None)
        self._require(is_pruner, "pruner", "'auto', None or an instance of an Optuna pruner", TypeError)
        if self.callbacks is None:
            self.callbacks = ()
        are_functions = isinstance(self.callbacks, list | tuple) and all(map(callable, self.callbacks))
        self._require(are_functions, "callbacks", "a list of functions of a study and a trial", TypeError)

    def _check_time(self) -> None:
        if self.time is not None:
            self._require(isinstance(self.cv, Integral), "cv", "a number of periods, since time draws the folds")
        elif self.label_delay is not None:
            raise ValueError(LABEL_DELAY + " needs " + TIME + ", the column that says when each row happened.")

    def _check_budget(self) -> None:
        if self.timeout is not None:
            self._require(isinstance(self.timeout, Real) and float(self.timeout) > 0, "timeout", "positive, or None")
        if self.n_trials is not None:
            self.n_trials = whole_number(self.n_trials, "n_trials")
        if self.patience is not None:
            self.patience = whole_number(self.patience, "patience")
        # A callback can stop a study too.
        if self.n_trials is None and self.timeout is None and self.patience is None and not self.callbacks:
            raise ValueError("With n_trials=None, set timeout or patience, or the study would never end.")

    def _check_search_space(self) -> None:
        self._require(isinstance(self.search_rest, bool), "search_rest", "True or False")
        is_space = isinstance(self.search_space, Mapping | None) or callable(self.search_space)
        what = "a dict of Optuna distributions or fixed values, or a function of the trial"
        self._require(is_space, "search_space", what, TypeError)
        if any(isinstance(setting, BaseDistribution) for setting in self.stated_thresholds.values()):
            is_free = self.thresholds in ("auto", "sample")
            self._require(is_free, "thresholds", "'auto' or 'sample', since search_space gives a threshold a range")
        if self.stated_thresholds and self.thresholds == "argmax":
            raise ValueError("thresholds='argmax' uses no thresholds, but search_space sets one. Drop one of the two.")

    def _check_model(self) -> None:
        self._require(self.refit in REFITS, "refit", f"one of {listed(REFITS)}")
        self.n_bags = whole_number(self.n_bags, "n_bags")

    def refuse_unsavable_blend(self, n_folds: int) -> None:
        """Refuse so many folds that the final model could have more members than a saved model may.

        Each blended trial and companion keeps a model for each fold, and one of all the rows. No bag is kept.
        """
        if self.refit == "single" or (self.refit == "auto" and self.time is not None):
            return
        n_candidates = _MOST_BLENDED_TRIALS
        if isinstance(self.companions, Mapping):
            n_candidates += len(self.companions)
        elif self.companions is not None:
            n_candidates += _N_AUTO_COMPANIONS
        most_folds = MAX_BOOSTERS // n_candidates - 1
        if n_folds > most_folds:
            raise ValueError(
                f"cv has {n_folds:,} folds, and refit={self.refit!r} keeps a model for each, so the final model could "
                f"pass the limit of {MAX_BOOSTERS:,} boosters and not be saved. Give cv at most {most_folds} folds, "
                "or pass refit='single'."
            )

    @property
    def stated_space(self) -> Mapping[Any, Any]:
        """What is known of `search_space` before any trial. A function tells nothing yet."""
        return self.search_space if isinstance(self.search_space, Mapping) else {}

    @property
    def strategies(self) -> list[Any]:
        """The strategies that trials may have. An entry in `search_space` overrules the option `strategy`."""
        strategy = self.stated_space.get("strategy", self.strategy)
        if isinstance(strategy, list | tuple):
            return list(strategy)
        return list(possible_values(strategy))

    @property
    def stated_thresholds(self) -> dict[str, Any]:
        """The number or the distribution of each threshold that `search_space` names."""
        return {name: value for name, value in self.stated_space.items() if str(name).startswith(THRESHOLD_PREFIX)}

    @property
    def samples_thresholds(self) -> bool:
        """Whether thresholds are among the trials' settings, and are not found from their scores."""
        if isinstance(self.thresholds, Mapping):
            return False
        return self.thresholds == "sample" or bool(self.stated_thresholds)

    @property
    def leaves_thresholds_open(self) -> bool:
        """Whether a trial may be given thresholds of its own."""
        return not isinstance(self.thresholds, Mapping) and self.thresholds != "argmax"

    @property
    def cores(self) -> int:
        """How many cores to use. As in scikit-learn, `n_jobs` of -1 is all of them, and -2 all but one."""
        n_jobs = -1 if self.n_jobs is None else int(self.n_jobs)
        if n_jobs > 0:
            return n_jobs
        return max(int(cpu_count()) + 1 + n_jobs, 1)
