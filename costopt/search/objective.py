"""The one objective, which both `CostSearchCV` and a user's own study run."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import optuna

from costopt.decisions.constraints.bounds import Bound, UnmetConstraints, unmet
from costopt.learners.base import Cancelled, FoldFit
from costopt.learners.trainer import FitRequest
from costopt.search.final.blend import Candidate, worth_blending
from costopt.search.final.finishing import Fit, companion_candidate, refit_for, trial_candidate
from costopt.search.pipeline import Setup, conclude
from costopt.search.pools import DaskPool, LocalPool, Pool
from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.search.storage.records import Complete, Outcome
from costopt.search.trials.trial import TrialRun
from costopt.validation.settings import Settings


class Objective:
    """It starts a study's trials, and keeps the fold models that the final model may need."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._kept: list[tuple[Outcome, list[FoldFit]]] = []
        self._companions: dict[str, list[FoldFit]] | None = None
        self._last_result: tuple[Any, StudyResult] | None = None

    def open_pool(self) -> Pool:
        trainer, config = self.setup.trainer, self.setup.config
        if config.client is None:
            return LocalPool(trainer, config.device, config.cores)
        return DaskPool(trainer, config.device, config.client)

    def start(self, trial: optuna.trial.BaseTrial, pool: Pool) -> TrialRun:
        return TrialRun(self.setup, trial, pool, self._keep_if_best)

    def companion_fits(self, pool: Pool) -> dict[str, list[FoldFit]]:
        """Each companion on each fold. They do not depend on any trial, so a resumed study gets the same again."""
        if self._companions is None:
            self._companions = {name: self._fit_companion(name, pool) for name in self.setup.trainer.companions}
        return self._companions

    def candidates(
        self, ranked: Sequence[Complete], pool: Pool, fit_whole: Fit | None = None, is_alone: bool = False
    ) -> list[Candidate]:
        """The first of `ranked`, the trials worth blending with it unless it `is_alone`, and then the companions.

        The pool trains them on all rows, unless `fit_whole` does.
        """
        trainer, outcome = self.setup.trainer, ranked[0].outcome
        refit = refit_for(self.setup.config.refit, outcome.settings["strategy"], self.setup.validation)

        def fit(request: FitRequest) -> FoldFit:
            return fit_whole(request) if fit_whole else pool.submit(request).result()

        blended = [outcome]
        if not is_alone and self.setup.config.refit != "single":
            blended = worth_blending([complete.outcome for complete in ranked])
        by_outcome = {complete.outcome: complete for complete in ranked}
        chosen = [by_outcome[outcome] for outcome in blended]
        all_settings = [self.setup.space.settings_of(complete) for complete in chosen]
        # All the folds are started before any is waited for, so that they run side by side.
        started = [
            self._start_folds(complete.outcome, settings, pool)
            for complete, settings in zip(chosen, all_settings, strict=True)
        ]
        trials = []
        for complete, settings, jobs in zip(chosen, all_settings, started, strict=True):
            candidate = trial_candidate(trainer, settings, [result() for result in jobs], refit, fit)
            trials.append(replace(candidate, number=complete.trial.number))
        companions = [companion_candidate(trainer, *one, refit, fit) for one in self.companion_fits(pool).items()]
        return trials + companions

    def result(
        self, study: optuna.Study, pool: Pool | None = None, number: int | None = None, fit_whole: Fit | None = None
    ) -> StudyResult:
        """Choose the winner, unless `number` names a trial, fit its model and estimate its cost."""
        trials = records.finished(study)
        state = study.study_name, number, [(trial.number, trial.datetime_start) for trial in trials]
        if self._last_result is None or self._last_result[0] != state:
            ranked = choose_winner(study, self.setup.validation.thresholding.bounds, number)
            # Trials of an older format held other rows out, so they cannot be paired with these.
            ranked = [one for one in ranked if one.outcome.format_version == records.FORMAT_VERSION]
            with nullcontext(pool) if pool else closing(self.open_pool()) as working:
                candidates = self.candidates(ranked, working, fit_whole, number is not None)
                self._last_result = state, conclude(self.setup, trials, ranked, candidates)
        return self._last_result[1]

    def result_if_any(self, study: optuna.Study) -> StudyResult | None:
        with suppress(UnmetConstraints):
            return self.result(study) if records.ranked(records.finished(study)) else None
        return None

    def _start_folds(self, outcome: Outcome, settings: Settings, pool: Pool) -> list[Callable[[], FoldFit]]:
        """What gives each of a trial's fold models. One that saw only a sample is trained again on all of its fold."""
        if self.setup.trainer.is_sampled:
            requests = [FitRequest(settings, fold, is_full=True) for fold in range(len(outcome.rounds))]
            return [pool.submit(request).result for request in requests]
        for kept, fits in self._kept:
            if (kept.settings, kept.fold_costs) == (outcome.settings, outcome.fold_costs):
                return [partial(fits.__getitem__, fold) for fold in range(len(fits))]
        return [pool.submit(FitRequest(settings, fold, rounds)).result for fold, rounds in enumerate(outcome.rounds)]

    def _fit_companion(self, name: str, pool: Pool) -> list[FoldFit]:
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
        """Only fold models that may be blended are kept. If threads race here, some are merely trained again."""
        kept = sorted([*self._kept, (outcome, fits)], key=lambda one: (one[0].shortfall, one[0].score))
        wanted = worth_blending([one for one, _ in kept])
        self._kept = [one for one in kept if one[0] in wanted]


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


def choose_winner(study: optuna.Study, bounds: Sequence[Bound], number: int | None = None) -> list[Complete]:
    """The complete trials, with the winner first. `number` is a trial that the user has picked."""
    trials = records.ranked(records.finished(study))
    if not trials:
        raise ValueError(f"The study {study.study_name!r} has no complete trial of a CostObjective yet.")
    if number is not None:
        trials.sort(key=lambda one: one.trial.number != number)
        if trials[0].trial.number != number:
            raise ValueError(f"The study {study.study_name!r} has no complete trial {number} of a CostObjective.")
    if trials[0].outcome.shortfall:
        nearest = [np.nan if value is None else value for value in trials[0].outcome.nearest]
        by = "by any trial of this study" if number is None else f"by trial {number}"
        raise unmet(bounds, nearest, by)
    return trials


def logger_of(study: optuna.Study, result: StudyResult) -> Any:
    """The logger that has put this very result in MLflow, if a tracker has."""
    logged, logger = getattr(study, "costopt_logged", Link()).target or (None, None)
    return logger if logged is result else None
