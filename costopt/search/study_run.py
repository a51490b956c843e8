"""One call of `fit`, from the table to the result. Start reading at `StudyRun.run`."""

import copy
import warnings
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import optuna
from optuna.pruners import NopPruner
from optuna.samplers import GridSampler

from costopt._base.arrays import seed_from
from costopt._base.files import default_root
from costopt._base.wording import NEW_STUDY, Advice
from costopt.search.config import Config
from costopt.search.objective import Objective, choose_winner
from costopt.search.pipeline import Setup, Source
from costopt.search.pools import Pool
from costopt.search.result import StudyResult
from costopt.search.resuming import (
    is_old,
    require_compatible_ranges,
    require_same_task,
    store_or_check_spec,
    stored_spec,
)
from costopt.search.scheduler import COUNTED, Progress, TrialScheduler
from costopt.search.storage import records
from costopt.search.storage.store import JOURNAL, StoppableStudy, Store, generated_name, study_folder
from costopt.search.storage.workers import WorkerRegistry
from costopt.search.trials.pruner import default_pruner
from costopt.search.trials.sampler import PresetsThenTPE, check_sampler, copy_of
from costopt.search.trials.starts import starting_settings

# How many of an old study's best trials are tried again.
MOST_CARRIED = 3


@dataclass(frozen=True)
class Bookmark:
    """Where a fit kept its study, so that `warm_start` can go on with it. `options` are `study_name` and `storage`."""

    store: Store
    name: str
    seed: int
    options: tuple[Any, Any]


class StudyRun:
    """`study`, `bookmark`, `logger` and `result` are set as they come, so the caller has them even after Ctrl-C."""

    def __init__(self, config: Config, earlier: Bookmark | None = None) -> None:
        self._earlier = None
        if config.warm_start and earlier and earlier.options == (config.study_name, config.storage):
            self._earlier = earlier
            config = replace(config, if_exists="resume")
        self._config = config
        self.study: optuna.Study | None = None
        self.bookmark: Bookmark | None = None
        self.logger: Any = None
        self.result: StudyResult | None = None
        self._name, self._predecessor, spec = self._look_up()
        self.seed = self._seed(spec)

    def run(self, source: Source, open_logger: Callable[..., Any] | None) -> None:
        """`open_logger(study, workers)` gives an object with `log(trial)` and `close(result, status)`."""
        setup = source.prepare(self.seed)
        check_sampler(self._config.sampler, setup.space)
        starts, n_trials = self._plan(setup)
        objective = Objective(setup)
        with ExitStack() as stack:
            pool = stack.enter_context(closing(objective.open_pool()))
            study, workers = self._open(setup, starts, stack)
            if open_logger is not None:
                self.logger = open_logger(study, workers)
            self.study = study
            status = "FAILED"
            try:
                ending = self._run_trials(objective, study, pool, workers, n_trials)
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
                if self.logger:
                    self.logger.close(self.result, status)

    def _run_trials(
        self,
        objective: Objective,
        study: StoppableStudy,
        pool: Pool,
        workers: WorkerRegistry | None,
        n_trials: int | None,
    ) -> str:
        """It returns what ended the study, in words."""
        with closing(Progress(study, n_trials, bool(self._config.verbose))) as progress:
            listeners = [progress.update]
            if self.logger:
                listeners.append(self.logger.log)
            scheduler = TrialScheduler(objective, study, pool, workers, listeners, n_trials)
            scheduler.run()
        return scheduler.ending

    def _keep_best_so_far(self, objective: Objective, study: optuna.Study, source: Source) -> None:
        result = objective.result_if_any(study)
        if result is not None:
            self.result = replace(result, ending="It was interrupted.")
            source.warn_of_interruption()

    def _seed(self, spec: dict[str, Any] | None) -> int:
        random_state = self._config.random_state
        if self._earlier and not isinstance(random_state, Integral):
            return self._earlier.seed
        if random_state is not None or self._name is None:
            return seed_from(random_state)
        if spec is not None:
            return spec["options"]["random_state"]
        # A new study takes its seed from its name, so that workers that start together agree.
        return zlib.crc32(self._name.encode()) % 2**31

    def _store(self, name: str) -> Store:
        if self._earlier:
            return self._earlier.store
        return Store.open(self._config.storage or study_folder(default_root(), name) / JOURNAL)

    def _look_up(self) -> tuple[str | None, optuna.Study | None, dict[str, Any] | None]:
        """The name to run under, the study of an older format that this one carries forward, and the latest spec."""
        config, name = self._config, self._config.study_name
        if name is None:
            return (self._earlier.name if self._earlier else None), None, None
        if config.storage is None and not (study_folder(default_root(), name) / JOURNAL).exists():
            return name, None, None
        store = self._store(name)
        if config.if_exists == "new" or not store.generations(name):
            return store.name_for(name, config.if_exists), None, None
        *earlier, latest = [store.study(generation) for generation in store.generations(name)[-2:]]
        spec = stored_spec(latest)
        if is_old(spec):
            return store.name_for(name, "new"), latest, spec
        # A successor that was killed at once has no spec yet.
        if earlier and is_old(stored_spec(earlier[0])) and (spec is None or spec.get("predecessor")):
            return latest.study_name, earlier[0], spec or stored_spec(earlier[0])
        return latest.study_name, None, spec

    def _plan(self, setup: Setup) -> tuple[list[dict[str, Any]], int | None]:
        """The settings to try first, and the most trials to run."""
        starts = starting_settings(self._config.start_from, setup.space)
        if self._predecessor is None:
            return starts, self._most_trials(setup, len(starts))
        require_same_task(self._predecessor, setup.spec, self._advice)
        best = records.ranked(records.finished(self._predecessor))[:MOST_CARRIED]
        starts = starting_settings(best, setup.space) + starts
        n_trials = self._most_trials(setup, len(starts))
        if n_trials is None:
            return starts, None
        n_old = len(self._predecessor.get_trials(deepcopy=False, states=COUNTED))
        return starts, max(n_trials - n_old, min(len(starts), n_trials), 1)

    def _most_trials(self, setup: Setup, n_starts: int) -> int | None:
        """An estimator with nothing to search gets one trial for each strategy and each start."""
        config, space = self._config, setup.space
        if space.has_settings_to_search:
            return config.n_trials
        if isinstance(config.sampler, GridSampler) or (config.sampler is not None and space.distributions):
            return config.n_trials
        if config.estimator is not None:
            n_different = n_starts + len(space.presets)
            return n_different if config.n_trials is None else min(n_different, config.n_trials)
        if not space.distributions and config.n_trials != 1:
            warnings.warn(
                "search_space fixes every setting, so every trial will be the same. To begin with these settings and "
                "search on, pass them as start_from. To train them once, pass n_trials=1.",
                stacklevel=2,
            )
        return config.n_trials

    def _open(
        self, setup: Setup, starts: list[dict[str, Any]], stack: ExitStack
    ) -> tuple[StoppableStudy, WorkerRegistry | None]:
        config = self._config
        if self._name is None and config.storage is None and config.tracking is False:
            # Hyperband draws its brackets from the study's name, so the seed names it.
            name = f"study-{self.seed}"
            store = Store.open(optuna.storages.InMemoryStorage())
        else:
            name = self._name or generated_name()
            store = self._store(config.study_name or name)
        study = store.study(name, self._sampler(setup, len(starts)), self._pruner(setup))
        self.bookmark = Bookmark(store, name, self.seed, (config.study_name, config.storage))
        if study.get_trials(deepcopy=False) and stored_spec(study) is None:
            raise ValueError(f"The study {name!r} exists, but costopt did not make it. Choose another study_name.")
        if store.is_in_memory and config.storage is None:  # No other worker can see it.
            self._begin(study, setup, starts)
            return study, None
        workers = stack.enter_context(WorkerRegistry(study, store.folder))
        with workers.turn():
            self._begin(study, setup, starts)
        workers.fail_stale_trials()
        return study, workers

    def _sampler(self, setup: Setup, n_starts: int) -> optuna.samplers.BaseSampler:
        if self._config.sampler is not None:
            return copy_of(self._config.sampler)
        # What a start leaves unsaid is taken from the first preset.
        presets = [setup.space.presets[0] for _ in range(n_starts)] + setup.space.presets
        return PresetsThenTPE(presets, self.seed, bool(setup.validation.thresholding.bounds))

    def _pruner(self, setup: Setup) -> optuna.pruners.BasePruner:
        if self._config.pruner is None:
            return NopPruner()
        if self._config.pruner == "auto":
            return default_pruner(setup.validation, len(set(self._config.strategies)))
        return copy.deepcopy(self._config.pruner)

    @property
    def _advice(self) -> Advice:
        afresh = Advice("warm_start=False") if self._earlier and self._config.study_name is None else NEW_STUDY
        return "Put them back to resume it, or start afresh with " + afresh + "."

    def _begin(self, study: optuna.Study, setup: Setup, starts: list[dict[str, Any]]) -> None:
        spec = setup.spec
        if self._predecessor is not None and stored_spec(study) is None:
            spec = spec | {"predecessor": self._predecessor.study_name}
            warnings.warn(
                f"The study {spec['predecessor']!r} is from an earlier costopt, and stays as it is. It goes on as "
                f"{study.study_name!r}, which tries its best settings first. Its trials count towards the total.",
                stacklevel=2,
            )
        require_compatible_ranges(study, setup.space.distributions, self._advice)
        store_or_check_spec(study, spec, (), self._advice)
        enqueued = [trial.system_attrs.get("fixed_params") for trial in study.get_trials(deepcopy=False)]
        for start in starts:
            if start not in enqueued:  # A resumed study has had them.
                study.enqueue_trial(start)
