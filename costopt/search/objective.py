"""The one objective, which both `CostSearchCV` and a user's own study run."""

from contextlib import closing, nullcontext, suppress
from typing import Any

import numpy as np
import optuna

from costopt.data.dataset import Dataset
from costopt.data.fingerprint import TrainingRows
from costopt.decisions.constraints.kinds import UnmetConstraints
from costopt.learners.base import FoldFit
from costopt.search.config import Config
from costopt.search.final.blend import Blend, fit_companions
from costopt.search.final.estimate import estimate_cost
from costopt.search.final.model import fit_final_model, refit_folds
from costopt.search.final.winner import choose_winner
from costopt.search.problem import Problem
from costopt.search.result import StudyResult
from costopt.search.storage import records
from costopt.search.storage.records import STUDY_FORMAT_VERSION, Outcome
from costopt.search.storage.spec import ESSENTIAL, store_or_check_spec, stored_spec
from costopt.search.trials.suggestions import check_sampler
from costopt.search.trials.trial import TrialRun
from costopt.search.workers.local_pool import LocalPool, Pool


class _Link:
    """Optuna gives a callback the study but not its objective, and calls none for a trial that raises.

    So the objective is left on the `Study` object, and the study on the error. Pickling either drops the link.
    """

    def __init__(self, target: Any = None) -> None:
        self.target = target

    def __reduce__(self) -> tuple[Any, ...]:
        return _Link, ()


def objective_of(study: optuna.Study) -> "Objective | None":
    return getattr(study, "costopt_link", _Link()).target


def study_of(error: BaseException | None) -> optuna.Study | None:
    return getattr(error, "costopt_link", _Link()).target


class Objective:
    def __init__(
        self,
        X: Any,
        y: Any,
        costs: Any,
        weights: Any,
        groups: Any,
        config: Config,
        seed: int,
        version: int = STUDY_FORMAT_VERSION,
    ) -> None:
        self._arguments = X, y, costs, weights, groups, config, seed
        data = Dataset.checked(X, y, costs, weights, groups)
        self._begin(Problem(data, getattr(y, "name", None), config, seed, version))

    def _begin(self, problem: Problem) -> None:
        self.problem = problem
        self._best: tuple[Outcome, list[FoldFit]] | None = None
        self._companions: dict[str, list[FoldFit]] | None = None
        self._last_result: tuple[Any, StudyResult] | None = None

    def __call__(self, trial: optuna.Trial) -> float:
        try:
            self._join(trial.study)
            check_sampler(trial.study.sampler, self.problem.space)
            with closing(self.open_pool()) as pool:
                run = self.start(trial, pool)
                while (cost := run.advance(pool.width)) is None:
                    pass
        except BaseException as error:
            if not isinstance(error, optuna.TrialPruned):
                records.record_error(trial, error)
                vars(error)["costopt_link"] = _Link(trial.study)
            raise
        return cost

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

    def result(self, study: optuna.Study, pool: Pool | None = None, number: int | None = None) -> StudyResult:
        """Choose the winner, unless `number` names a trial, fit its model and estimate its cost."""
        if pool is None:
            self._join(study)
        problem, finished = self.problem, records.finished(study)
        state = study.study_name, number, [(trial.number, trial.datetime_start) for trial in finished]
        if self._last_result is not None and self._last_result[0] == state:
            return self._last_result[1]
        ranked = choose_winner(problem, study, number)
        (trial, outcome), best = ranked[0], self._best
        with nullcontext(pool) if pool else closing(self.open_pool()) as working:
            fits = best[1] if best and best[0].settings == outcome.settings else refit_folds(outcome, working)
            blend = Blend.of(problem, fits, self.companion_fits(working), outcome)
            model, sample, decisions = fit_final_model(problem, ranked, blend, working)
        moved = [fit.relabelled for fit in fits if fit.relabelled is not None]
        result = StudyResult(
            trials=finished,
            number=trial.number,
            params=model.params_ or {},
            cv_cost=outcome.cv_cost,
            estimate=estimate_cost(problem, ranked, blend, sample, decisions),
            model=model,
            members=blend.table(problem, outcome),
            sample=sample,
            decisions=decisions,
            relabelled=np.sum(moved, axis=0) / np.sum(moved) if moved else None,
            n_held_out=len(np.unique(problem.held)),
            training_rows=TrainingRows.of(problem.schema.select(problem.data.table)),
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

    def _join(self, study: optuna.Study) -> None:
        version = (stored_spec(study) or {}).get("format_version", STUDY_FORMAT_VERSION)
        if version != self.problem.format_version:
            Objective.__init__(self, *self._arguments, version)
        if objective_of(study) is self:
            return
        if optuna.study.StudyDirection.MINIMIZE not in study.directions:
            raise ValueError("CostObjective gives a cost, so create the study with direction='minimize'.")
        store_or_check_spec(study, self.problem.spec, ESSENTIAL, "Give this objective a study of its own.")
        vars(study)["costopt_link"] = _Link(self)
