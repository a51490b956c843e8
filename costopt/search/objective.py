"""The one objective, which both `CostSearchCV` and a user's own study run."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import optuna

from costopt.decisions.constraints.bounds import Bound, UnmetConstraints, unmet
from costopt.learners.base import Cancelled, FoldFit
from costopt.learners.trainer import FitRequest
from costopt.search.concluding import conclude
from costopt.search.final.blend import Candidate, worth_blending
from costopt.search.final.finishing import Fit, companion_candidate, refit_for, trial_candidate
from costopt.search.pools import DaskPool, Job, LocalPool, Pool
from costopt.search.preparing import Setup
from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.search.storage.records import Complete, Outcome
from costopt.search.trials.trial import TrialRun
from costopt.validation.settings import Settings


class _KeptTrial(NamedTuple):
    """A complete trial whose fold models are still in memory."""

    outcome: Outcome
    fits: list[FoldFit]


class _KeptResult(NamedTuple):
    """The latest result, and the state of the study from which it was made."""

    state: Any
    result: StudyResult


class Objective:
    """What a study minimises. It starts each trial, and at the end makes the final model from the best of them.

    It keeps the fold models of the trials that may be blended, so that they need not be trained again.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._kept_trials: list[_KeptTrial] = []
        self._companion_fits: dict[str, list[FoldFit]] | None = None
        self._kept_result: _KeptResult | None = None

    def open_pool(self) -> Pool:
        """A pool to train folds on, which the caller must close."""
        config = self.setup.config
        if config.client is None:
            return LocalPool(self.setup.trainer, config.device, config.cores)
        return DaskPool(self.setup.trainer, config.device, config.client)

    def start(self, trial: optuna.trial.BaseTrial, pool: Pool) -> TrialRun:
        """Find a trial's settings. Nothing is trained yet."""
        return TrialRun(self.setup, trial, pool, self._keep_if_best)

    def companion_fits(self, pool: Pool) -> dict[str, list[FoldFit]]:
        """Each companion on each fold. They do not depend on any trial, so a resumed study gets the same again."""
        if self._companion_fits is None:
            self._companion_fits = {name: self._fit_companion(name, pool) for name in self.setup.trainer.companions}
        return self._companion_fits

    def candidates(
        self, ranked: Sequence[Complete], pool: Pool, fit_whole: Fit | None = None, is_alone: bool = False
    ) -> list[Candidate]:
        """The first of `ranked`, the trials worth blending with it unless it `is_alone`, and then the companions.

        Each comes with its fold models, and with a model of all the rows if `refit` asks for one. `fit_whole` trains
        that one, or else the pool does.
        """
        trainer = self.setup.trainer
        refit = refit_for(self.setup.config.refit, ranked[0].outcome.settings["strategy"], self.setup.validation)

        def fit(request: FitRequest) -> FoldFit:
            if fit_whole is not None:
                return fit_whole(request)
            return pool.submit(request).result()

        if is_alone or self.setup.config.refit == "single":
            trials = [ranked[0]]
        else:
            trials = _trials_to_blend(ranked)
        all_settings = [self.setup.space.settings_of(complete) for complete in trials]

        # All the folds are started before any is waited for, so that they run side by side.
        all_jobs = []
        for complete, settings in zip(trials, all_settings, strict=True):
            all_jobs.append(self._start_folds(complete.outcome, settings, pool))

        candidates = []
        for complete, settings, jobs in zip(trials, all_settings, all_jobs, strict=True):
            fits = [job.result() for job in jobs]
            candidate = trial_candidate(trainer, settings, fits, refit, fit)
            candidates.append(replace(candidate, number=complete.trial.number))
        for name, fits in self.companion_fits(pool).items():
            candidates.append(companion_candidate(trainer, name, fits, refit, fit))
        return candidates

    def result(
        self, study: optuna.Study, pool: Pool | None = None, number: int | None = None, fit_whole: Fit | None = None
    ) -> StudyResult:
        """Choose the winner, unless `number` names a trial, fit its model and estimate its cost.

        The result is kept, and given again until the study has changed.
        """
        trials = records.finished(study)
        trial_identities = [(trial.number, trial.datetime_start) for trial in trials]
        state = (study.study_name, number, trial_identities)
        if self._kept_result is not None and self._kept_result.state == state:
            return self._kept_result.result
        winner_first = choose_winner(study, self.setup.validation.thresholding.bounds, number)
        ranked = records.comparable(winner_first)
        with ExitStack() as stack:
            if pool is None:
                pool = stack.enter_context(closing(self.open_pool()))
            candidates = self.candidates(ranked, pool, fit_whole, is_alone=number is not None)
            result = conclude(self.setup, trials, ranked, candidates)
        self._kept_result = _KeptResult(state, result)
        return result

    def result_if_any(self, study: optuna.Study) -> StudyResult | None:
        """The study's result, or None if no trial is complete and meets the constraints."""
        if not records.ranked(records.finished(study)):
            return None
        try:
            return self.result(study)
        except UnmetConstraints:
            return None

    def _start_folds(self, outcome: Outcome, settings: Settings, pool: Pool) -> list[Job]:
        """A job for each of a trial's fold models. They are trained again, unless they were kept."""
        if self.setup.trainer.is_sampled:
            # The trial saw only a sample of each fold's rows, and the final model should have them all.
            return [pool.submit(FitRequest(settings, fold, is_full=True)) for fold in range(len(outcome.rounds))]
        for kept in self._kept_trials:
            if kept.outcome.settings == outcome.settings and kept.outcome.fold_costs == outcome.fold_costs:
                return [Job.done(fit) for fit in kept.fits]
        return [pool.submit(FitRequest(settings, fold, rounds)) for fold, rounds in enumerate(outcome.rounds)]

    def _fit_companion(self, name: str, pool: Pool) -> list[FoldFit]:
        """Train one companion on every fold. Any failure is told under the companion's name."""
        folds = range(self.setup.trainer.n_folds)
        jobs = [pool.submit(FitRequest({}, fold, is_full=True, companion=name)) for fold in folds]
        try:
            fits = [job.result() for job in jobs]
        except Cancelled:
            raise
        except Exception as error:  # A user's classifier may fail with any error.
            raise ValueError(
                f"The companion {name!r} could not be trained on the standardised columns: {error!r:.500}"
            ) from error
        if not all(np.isfinite(fit.margins).all() for fit in fits):
            raise ValueError(f"The companion {name!r} gives scores that are not finite.")
        return fits

    def _keep_if_best(self, outcome: Outcome, fits: list[FoldFit]) -> None:
        """Take a complete trial's fold models, and drop those of every trial that is no longer worth blending.

        If threads race here and a trial's models are lost, they are merely trained again.
        """
        trials = [*self._kept_trials, _KeptTrial(outcome, fits)]
        trials.sort(key=lambda trial: (trial.outcome.shortfall, trial.outcome.cv_cost))
        outcomes_to_keep = worth_blending([trial.outcome for trial in trials])
        self._kept_trials = [trial for trial in trials if trial.outcome in outcomes_to_keep]


def _trials_to_blend(ranked: Sequence[Complete]) -> list[Complete]:
    """The winner, and those of the other trials that are worth blending with it."""
    trials_by_outcome = {complete.outcome: complete for complete in ranked}
    return [trials_by_outcome[outcome] for outcome in worth_blending(list(trials_by_outcome))]


def choose_winner(study: optuna.Study, bounds: Sequence[Bound], number: int | None = None) -> list[Complete]:
    """The complete trials, with the winner first. `number` is a trial that the user has picked.

    It is an error if there is no such trial, or if the winner misses the constraints.
    """
    trials = records.ranked(records.finished(study))
    if not trials:
        raise ValueError(f"The study {study.study_name!r} has no complete trial of a CostObjective yet.")
    if number is not None:
        trials.sort(key=lambda complete: complete.trial.number != number)  # The others keep their order.
        if trials[0].trial.number != number:
            raise ValueError(f"The study {study.study_name!r} has no complete trial {number} of a CostObjective.")
    outcome = trials[0].outcome
    if outcome.shortfall:
        nearest = [np.nan if value is None else value for value in outcome.nearest]
        by_whom = "by any trial of this study" if number is None else f"by trial {number}"
        raise unmet(bounds, nearest, by_whom)
    return trials


class Link:
    """A reference that is left on one of Optuna's objects, or on an error, and that pickling drops.

    Optuna gives a callback the study but not its objective, and calls none for a trial that raises. So the objective
    is left on the `Study` object, and the study on the error.
    """

    def __init__(self, target: Any = None) -> None:
        self.target = target

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, ()


def link(holder: optuna.Study | BaseException, target: Objective | optuna.Study) -> None:
    """Leave an objective on its study, for `objective_of`, or a study on its error, for `study_of`."""
    vars(holder)["costopt_link"] = Link(target)


def objective_of(study: optuna.Study) -> Objective | None:
    """The objective that has joined this `Study` object, if any has."""
    return getattr(study, "costopt_link", Link()).target


def study_of(error: BaseException | None) -> optuna.Study | None:
    """The study in one of whose trials this error was raised, if it was."""
    return getattr(error, "costopt_link", Link()).target


def logger_of(study: optuna.Study, result: StudyResult) -> Any:
    """The logger that has put this very result in MLflow, if a tracker has."""
    # The tracker leaves the pair of a result and its logger on the study, once it has logged that result.
    logged = getattr(study, "costopt_logged", Link()).target
    if logged is None:
        return None
    logged_result, logger = logged
    return logger if logged_result is result else None
