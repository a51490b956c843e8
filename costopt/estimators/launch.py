"""One call of `fit`: open or resume the study, run its trials, and mirror them."""

import copy
import zlib
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna
from optuna.pruners import BasePruner, NopPruner
from optuna.samplers import BaseSampler

from costopt.data.seeds import seed_from
from costopt.decisions.constraints import UnmetConstraints
from costopt.search import records
from costopt.search.budget import Budget
from costopt.search.crew import Crew
from costopt.search.pools import LocalPool, Pool
from costopt.search.problem import Problem
from costopt.search.progress import Progress
from costopt.search.pruning import FoldPruner
from costopt.search.result import StudyResult, conclude
from costopt.search.runner import Runner
from costopt.search.sampler import StartersThenTPE
from costopt.search.spec import adopt, stored_spec
from costopt.search.storage import JOURNAL, Store, default_root, generated_name, study_folder
from costopt.search.trial_run import BestFits

if TYPE_CHECKING:
    from costopt.tracking.destination import Destination
    from costopt.tracking.tracked_study import TrackedStudy


@dataclass
class Gathered:
    """What a launch has produced so far, which the caller still has if it is interrupted."""

    study: optuna.Study | None = None
    result: StudyResult | None = None
    run_id: str | None = None
    model_uri: str | None = None


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The options that say how a study is run, none of which changes what a trial's settings mean."""

    budget: Budget
    sampler: Any
    pruner: Any
    study_name: Any
    storage: Any
    if_exists: Any
    tracking: Any
    client: Any
    cores: int
    verbose: Any

    def __post_init__(self) -> None:
        if self.if_exists not in ("resume", "new"):
            raise ValueError(f"if_exists must be 'resume' or 'new', not {self.if_exists!r}.")
        if self.study_name is not None and not (isinstance(self.study_name, str) and self.study_name):
            raise ValueError(f"study_name must be text, or None, not {self.study_name!r}.")
        if not isinstance(self.sampler, BaseSampler | None):
            raise TypeError(
                f"sampler must be an instance of an Optuna sampler, such as TPESampler(), not {self.sampler!r}."
            )
        if self.pruner != "auto" and not isinstance(self.pruner, BasePruner | None):
            raise TypeError(f"pruner must be 'auto', None or an instance of an Optuna pruner, not {self.pruner!r}.")

    def stored_spec(self) -> dict[str, Any] | None:
        """That of the study which this launch will resume, if any."""
        if self.study_name is None or (stored := self._store()) is None:
            return None
        name = stored.name_for(self.study_name, self.if_exists)
        return stored_spec(stored.study(name)) if name in stored.generations(self.study_name) else None

    def seed(self, random_state: Any, spec: dict[str, Any] | None) -> int:
        """A named study keeps its seed. A new one takes it from its name, so that workers starting together agree."""
        if random_state is not None or self.study_name is None:
            return seed_from(random_state)
        if spec is not None:
            return int(spec["options"]["random_state"])
        stored = self._store()
        return (
            zlib.crc32((stored.name_for(self.study_name, self.if_exists) if stored else self.study_name).encode())
            % 2**31
        )

    def _store(self) -> Store | None:
        journal = self._journal(self.study_name)
        return Store.open(self.storage or journal) if self.storage is not None or journal.exists() else None

    def run(self, problem: Problem, gathered: Gathered) -> None:
        root = default_root()
        destination = self._destination(root)
        with ExitStack() as stack:
            pool = stack.enter_context(closing(self._pool(problem)))
            study, crew = self._open(problem, stack)
            tracked = None
            if destination is not None:
                from costopt.tracking.tracked_study import TrackedStudy

                tracked = TrackedStudy(study, destination, root, crew)
                tracked.open()
            gathered.study, best, status = study, BestFits(), "FAILED"
            try:
                self._run_trials(problem, study, pool, crew, best, tracked)
                gathered.result, status = conclude(problem, study, best, pool, self.cores), "FINISHED"
            except KeyboardInterrupt:
                status = "KILLED"
                pool.interrupt()
                gathered.result = self._salvage(problem, study, best)
                raise
            finally:
                if tracked is not None:
                    gathered.model_uri, gathered.run_id = tracked.close(gathered.result, status), tracked.run_id

    def _run_trials(
        self,
        problem: Problem,
        study: optuna.Study,
        pool: Pool,
        crew: Crew | None,
        best: BestFits,
        tracked: "TrackedStudy | None",
    ) -> None:
        with closing(Progress(study, self.budget.n_trials, bool(self.verbose))) as progress:

            def ended(number: int) -> None:
                if tracked is not None:
                    tracked.log(next(trial for trial in records.finished(study) if trial.number == number))
                progress.update()

            Runner(problem, study, pool, crew, best, ended).run(self.budget)

    def _salvage(self, problem: Problem, study: optuna.Study, best: BestFits) -> StudyResult | None:
        if not records.ranked(records.finished(study)):
            return None
        with closing(self._pool(problem)) as pool:
            try:
                return conclude(problem, study, best, pool, self.cores)
            except UnmetConstraints:
                return None

    def _pool(self, problem: Problem) -> Pool:
        if self.client is None:
            return LocalPool(problem.trainer, self.cores)
        from costopt.search.dask_pool import DaskPool

        return DaskPool(problem.trainer, self.client)

    def _journal(self, name: str) -> Path:
        return study_folder(default_root(), name) / JOURNAL

    def _open(self, problem: Problem, stack: ExitStack) -> tuple[optuna.Study, Crew | None]:
        sampler = copy.deepcopy(self.sampler) or StartersThenTPE(
            problem.space.starters, problem.seed, bool(problem.policy.bounds)
        )
        pruner = FoldPruner() if self.pruner == "auto" else copy.deepcopy(self.pruner) or NopPruner()
        advice = "Put them back to resume it, or start afresh with if_exists='new' or another study_name."
        if self.study_name is None and self.storage is None and self.tracking is False:
            # Hyperband draws its brackets from the study's name, so the seed names it.
            study = Store.open(optuna.storages.InMemoryStorage()).study(f"study-{problem.seed}", sampler, pruner)
            adopt(study, problem.spec, None, advice)
            return study, None
        name = self.study_name or generated_name()
        store = Store.open(self.storage or self._journal(name))
        study = store.study(store.name_for(name, self.if_exists), sampler, pruner)
        if study.get_trials(deepcopy=False) and stored_spec(study) is None:
            raise ValueError(
                f"The study {study.study_name!r} exists, but costopt did not make it. Choose another study_name."
            )
        crew = stack.enter_context(Crew(study, store.folder))
        with crew.turn():
            adopt(study, problem.spec, None, advice)
        crew.bury_dead_trials()
        return study, crew

    def _destination(self, root: Path) -> "Destination | None":
        if self.tracking is False:
            return None
        from costopt.tracking.destination import Destination
        from costopt.tracking.tracker import MLflowTracker

        tracker = self.tracking
        if tracker is True or isinstance(tracker, str):
            tracker = MLflowTracker(None if tracker is True else tracker)
        if not isinstance(tracker, MLflowTracker):
            raise TypeError(f"tracking must be True, False, a tracking URI or an MLflowTracker, not {tracker!r}.")
        return Destination.resolve(root, tracker.uri, tracker.experiment, tracker.run_name, tracker.tags)
