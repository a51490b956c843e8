"""One call of `fit`, from the table to the result. Start reading at `StudyRun.run`."""

import copy
import warnings
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.pruners import BasePruner, NopPruner
from optuna.samplers import BaseSampler, GridSampler
from optuna.storages import InMemoryStorage

from costopt._base.arrays import seed_from
from costopt._base.files import default_root
from costopt._base.wording import NEW_STUDY, Advice
from costopt.search.config import Config
from costopt.search.objective import Objective, choose_winner
from costopt.search.opening import StudyToRun, study_to_run
from costopt.search.pipeline import Source
from costopt.search.pools import Pool
from costopt.search.preparing import Setup
from costopt.search.result import StudyResult
from costopt.search.resuming import require_compatible_ranges, store_or_check_spec, stored_spec
from costopt.search.scheduler import TrialScheduler
from costopt.search.storage import records
from costopt.search.storage.store import JOURNAL, StoppableStudy, Store, generated_name, study_folder
from costopt.search.storage.workers import WorkerRegistry
from costopt.search.trials.progress import Progress
from costopt.search.trials.pruner import default_pruner
from costopt.search.trials.sampler import PresetsThenTPE, check_sampler, copy_of
from costopt.search.trials.starts import starting_settings


@dataclass(frozen=True)
class Bookmark:
    """Where a fit kept its study, so that `warm_start` can go on with it. `options` are `study_name` and `storage`."""

    store: Store
    name: str
    seed: int
    options: tuple[Any, Any]


class _Plan(NamedTuple):
    """The settings to try first, and the most trials to run."""

    starts: list[dict[str, Any]]
    n_trials: int | None


class StudyRun:
    """One fit of a `CostSearchCV`. `earlier` is the bookmark of its last fit, if it has had one.

    `study`, `bookmark`, `logger` and `result` are set as they come, so the caller has them even after Ctrl-C.
    """

    def __init__(self, config: Config, earlier: Bookmark | None = None) -> None:
        self._config = config
        self._earlier: Bookmark | None = None
        if config.warm_start and earlier is not None and earlier.options == (config.study_name, config.storage):
            self._config = replace(config, if_exists="resume")
            self._earlier = earlier
        self.study: optuna.Study | None = None
        self.bookmark: Bookmark | None = None
        self.logger: Any = None
        self.result: StudyResult | None = None
        self._to_run = self._look_up()
        self.seed = self._choose_seed()

    def run(self, source: Source, open_logger: Callable[..., Any] | None) -> None:
        """Prepare the rows, open the study, run its trials, and make the winner's model.

        `open_logger(study, workers)` gives an object with `log(trial)` and `close(result, status)`.
        """
        setup = source.prepare(self.seed)
        check_sampler(self._config.sampler, setup.space)
        plan = self._plan(setup)
        objective = Objective(setup)
        with ExitStack() as stack:
            pool = stack.enter_context(closing(objective.open_pool()))
            study, workers = self._open(setup, plan.starts, stack)
            if open_logger is not None:
                self.logger = open_logger(study, workers)
            self.study = study
            status = "FAILED"
            try:
                ending = self._run_trials(objective, study, pool, workers, plan.n_trials)
                ranked = choose_winner(study, setup.validation.thresholding.bounds)
                candidates = objective.candidates(ranked, pool)
                result = source.conclude(setup, records.finished(study), ranked, candidates)
                self.result = replace(result, ending=ending)
                status = "FINISHED"
            except KeyboardInterrupt:
                status = "KILLED"
                pool.close()
                self._keep_best_so_far(objective, study, source)
                raise
            finally:
                # The logger imports the libraries for its plots, which is safe only once no fold is in training.
                pool.close()
                if self.logger is not None:
                    self.logger.close(self.result, status)

    def _run_trials(
        self,
        objective: Objective,
        study: StoppableStudy,
        pool: Pool,
        workers: WorkerRegistry | None,
        n_trials: int | None,
    ) -> str:
        """Run trials until the study has had enough, and give what ended it, in words."""
        with closing(Progress(study, n_trials, bool(self._config.verbose))) as progress:
            listeners = [progress.update]
            if self.logger is not None:
                listeners.append(self.logger.log)
            scheduler = TrialScheduler(objective, study, pool, workers, listeners, n_trials)
            scheduler.run()
        return scheduler.ending

    def _keep_best_so_far(self, objective: Objective, study: optuna.Study, source: Source) -> None:
        """After Ctrl-C, make the model of the best complete trial, if there is one."""
        result = objective.result_if_any(study)
        if result is not None:
            self.result = replace(result, ending="It was interrupted.")
            source.warn_of_interruption()

    # Which study to run

    def _look_up(self) -> StudyToRun:
        """Find what is stored under the study's name, without creating a file for it."""
        name = self._config.study_name
        if name is None:
            earlier_name = None if self._earlier is None else self._earlier.name
            return StudyToRun(earlier_name)
        if self._config.storage is None and not _default_journal(name).exists():
            return StudyToRun(name)
        return study_to_run(self._store(name), name, self._config.if_exists)

    def _store(self, name: str) -> Store:
        """Where the study is kept: where the last fit left it, in `storage`, or else in a journal under ./mlruns."""
        if self._earlier is not None:
            return self._earlier.store
        if self._config.storage:
            return Store.open(self._config.storage)
        return Store.open(_default_journal(name))

    def _choose_seed(self) -> int:
        """The user's seed, or else the one that the study has had so far."""
        random_state = self._config.random_state
        if self._earlier is not None and not isinstance(random_state, Integral):
            return self._earlier.seed
        if random_state is not None or self._to_run.name is None:
            return seed_from(random_state)
        if self._to_run.spec is not None:
            return self._to_run.spec["options"]["random_state"]
        # A new study takes its seed from its name, so that workers that start together agree.
        return zlib.crc32(self._to_run.name.encode()) % 2**31  # It must fit a signed 32-bit number.

    # Which trials to run

    def _plan(self, setup: Setup) -> _Plan:
        """The user's starts and trials. A successor to an old study starts with its best, and counts its trials."""
        users_starts = starting_settings(self._config.start_from, setup.space)
        predecessor = self._to_run.predecessor
        if predecessor is None:
            return _Plan(users_starts, self._most_trials(setup, len(users_starts)))
        starts = predecessor.best_settings(setup, self._advice) + users_starts
        n_trials = self._most_trials(setup, len(starts))
        if n_trials is None:
            return _Plan(starts, None)
        return _Plan(starts, predecessor.trials_left(n_trials, len(starts)))

    def _most_trials(self, setup: Setup, n_starts: int) -> int | None:
        """How many trials to run at most, or None for no limit. That is usually the user's `n_trials`.

        With nothing to search, an estimator gets only one for each strategy and each start, and boosters get a warning.
        """
        config = self._config
        space = setup.space
        if space.has_settings_to_search or isinstance(config.sampler, GridSampler):
            return config.n_trials
        if config.sampler is not None and space.distributions:
            return config.n_trials
        if config.estimator is not None:
            n_different = n_starts + len(space.presets)
            if config.n_trials is None:
                return n_different
            return min(n_different, config.n_trials)
        if not space.distributions and config.n_trials != 1:
            warnings.warn(
                "search_space fixes every setting, so every trial will be the same. To begin with these settings and "
                "search on, pass them as start_from. To train them once, pass n_trials=1.",
                stacklevel=2,
            )
        return config.n_trials

    # Opening the study

    def _open(
        self, setup: Setup, starts: list[dict[str, Any]], stack: ExitStack
    ) -> tuple[StoppableStudy, WorkerRegistry | None]:
        """Open the study, ready for its trials. Give it with its registry of workers, or None if no other can join.

        This process counts as one of the study's workers until `stack` is closed.
        """
        self.bookmark = self._place_for_study()
        store = self.bookmark.store
        name = self.bookmark.name
        study = store.study(name, self._sampler(setup, len(starts)), self._pruner(setup))
        if study.get_trials(deepcopy=False) and stored_spec(study) is None:
            raise ValueError(f"The study {name!r} exists, but costopt did not make it. Choose another study_name.")
        if store.is_in_memory and self._config.storage is None:  # No other worker can see it.
            self._begin(study, setup, starts)
            return study, None
        workers = stack.enter_context(WorkerRegistry(study, store.folder))
        with workers.turn():
            self._begin(study, setup, starts)
        workers.fail_stale_trials()
        return study, workers

    def _place_for_study(self) -> Bookmark:
        """The study's store and name. One that is neither named, stored nor tracked stays in memory."""
        config = self._config
        options = (config.study_name, config.storage)
        if self._to_run.name is None and config.storage is None and config.tracking is False:
            # Hyperband draws its brackets from the study's name, so the seed names it.
            return Bookmark(Store.open(InMemoryStorage()), f"study-{self.seed}", self.seed, options)
        name = generated_name() if self._to_run.name is None else self._to_run.name
        # All the generations of a named study share the folder of the first.
        first_name = name if config.study_name is None else config.study_name
        return Bookmark(self._store(first_name), name, self.seed, options)

    def _sampler(self, setup: Setup, n_starts: int) -> BaseSampler:
        """A copy of the user's sampler, or else the default one, whose presets come after the `n_starts` starts."""
        if self._config.sampler is not None:
            return copy_of(self._config.sampler)
        # What a start leaves unsaid is taken from the first preset.
        presets = [setup.space.presets[0] for _ in range(n_starts)] + setup.space.presets
        return PresetsThenTPE(presets, self.seed, bool(setup.validation.thresholding.bounds))

    def _pruner(self, setup: Setup) -> BasePruner:
        if self._config.pruner is None:
            return NopPruner()
        if self._config.pruner == "auto":
            return default_pruner(setup.validation, len(set(self._config.strategies)))
        return copy.deepcopy(self._config.pruner)

    def _begin(self, study: optuna.Study, setup: Setup, starts: list[dict[str, Any]]) -> None:
        """Store or check the study's spec, and enqueue the starts that it has not had."""
        spec = setup.spec
        if self._to_run.predecessor is not None:
            spec = self._to_run.predecessor.hand_over(study, setup.spec)
        require_compatible_ranges(study, setup.space.distributions, self._advice)
        store_or_check_spec(study, spec, free_options=(), advice=self._advice)
        earlier_starts = [trial.system_attrs.get("fixed_params") for trial in study.get_trials(deepcopy=False)]
        for start in starts:
            if start not in earlier_starts:
                study.enqueue_trial(start)

    @property
    def _advice(self) -> Advice:
        """What to tell a user whose options no longer suit the stored study."""
        afresh = NEW_STUDY
        if self._earlier is not None and self._config.study_name is None:
            afresh = Advice("warm_start=False")
        return "Put them back to resume it, or start afresh with " + afresh + "."


def _default_journal(name: str) -> Path:
    return study_folder(default_root(), name) / JOURNAL
