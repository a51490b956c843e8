"""The one objective, which both `CostSearchCV` and a user's own study run."""

from contextlib import closing, nullcontext, suppress
from typing import Any

import numpy as np
import optuna

from costopt.data.checks import warned
from costopt.data.schema.schema import amounts_in
from costopt.decisions.constraints.bounds import UnmetConstraints
from costopt.decisions.costs.matrix import cost_columns
from costopt.learners.base import FoldFit
from costopt.search.final.blend import Blend, fit_companions
from costopt.search.final.cautions import time_cautions
from costopt.search.final.estimate import estimate_cost
from costopt.search.final.leaderboard import leaderboard
from costopt.search.final.model import FitWhole, fit_final_model, refit_folds
from costopt.search.final.periods import Periods, estimate_next_period
from costopt.search.final.winner import choose_winner
from costopt.search.problem import Problem
from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.search.storage.records import Outcome
from costopt.search.trials.trial import TrialRun
from costopt.search.workers.local_pool import LocalPool, Pool


class Objective:
    """It starts a problem's trials, and turns them into a result."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._best: tuple[Outcome, list[FoldFit]] | None = None
        self._companions: dict[str, list[FoldFit]] | None = None
        self._last_result: tuple[Any, StudyResult] | None = None

    def open_pool(self) -> Pool:
        if self.problem.config.client is None:
            return LocalPool(self.problem.trainer, self.problem.config.cores)
        from costopt.search.workers.dask_pool import DaskPool

        return DaskPool(self.problem.trainer, self.problem.config.client)

    def companion_fits(self, pool: Pool) -> dict[str, list[FoldFit]]:
        if self._companions is None:
            self._companions = fit_companions(self.problem, pool)
        return self._companions

    def start(self, trial: optuna.Trial, pool: Pool) -> TrialRun:
        return TrialRun(self.problem, trial, pool, self._keep_if_best)

    def result(
        self,
        study: optuna.Study,
        pool: Pool | None = None,
        number: int | None = None,
        fit_whole: FitWhole | None = None,
    ) -> StudyResult:
        """Choose the winner, unless `number` names a trial, fit its model and estimate its cost."""
        problem, finished = self.problem, records.finished(study)
        state = study.study_name, number, [(trial.number, trial.datetime_start) for trial in finished]
        if self._last_result is not None and self._last_result[0] == state:
            return self._last_result[1]
        ranked = choose_winner(problem, study, number)
        (trial, outcome), best = ranked[0], self._best
        with nullcontext(pool) if pool else closing(self.open_pool()) as working:
            fits = best[1] if best and best[0].settings == outcome.settings else refit_folds(outcome, working)
            blend = Blend.of(problem, fits, self.companion_fits(working), outcome)
            model, sample, decisions = fit_final_model(problem, ranked, blend, working, fit_whole)
        moved = [fit.relabelled for fit in fits if fit.relabelled is not None]
        if (periods := Periods.of(problem, sample, decisions)) is None:
            estimate = estimate_cost(problem, ranked, blend, sample, decisions)
        else:
            estimate = estimate_next_period(periods, [one for _, one in ranked], blend.optimism, sample)
        cautions = problem.hashed.caution([fold.split for fold in problem.trainer.folds])
        cautions += time_cautions(problem, problem.held, sample, decisions, problem.config.cv)
        columns = cost_columns(problem.data.matrix, amounts_in(problem.data.table, problem.data.amounts))
        result = StudyResult(
            trials=finished,
            number=trial.number,
            cv_cost=outcome.cv_cost,
            estimate=estimate,
            periods=periods,
            model=model,
            members=blend.table(problem, outcome),
            leaderboard=leaderboard(problem, ranked),
            sample=sample,
            decisions=decisions,
            relabelled=np.sum(moved, axis=0) / np.sum(moved) if moved else None,
            n_held_out=len(np.unique(problem.held)),
            cost_columns={name: values[problem.held] for name, values in columns.items()},
            cautions=problem.data.cautions + warned(cautions),
        )
        self._last_result = state, result
        return result

    def result_if_any(self, study: optuna.Study) -> StudyResult | None:
        with suppress(UnmetConstraints):
            return Objective.result(self, study) if records.ranked(records.finished(study)) else None
        return None

    def _keep_if_best(self, outcome: Outcome, fits: list[FoldFit]) -> None:
        """Only the best trial's fold models are kept. If threads race here, the winner is merely trained again."""
        best = self._best
        if best is None or (outcome.shortfall, outcome.score) < (best[0].shortfall, best[0].score):
            self._best = outcome, fits
