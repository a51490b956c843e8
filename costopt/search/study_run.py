"""One call of `fit`, from the table to the result. Start reading at `StudyRun.run`."""

import copy
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import optuna
from optuna.pruners import NopPruner
from optuna.samplers import GridSampler

from costopt._base.arrays import seed_from
from costopt._base.files import default_root
from costopt._base.wording import NEW_STUDY
from costopt.search.config import Config
from costopt.search.objective import Objective, choose_winner
from costopt.search.pipeline import Setup, Source
from costopt.search.pools import Pool
from costopt.search.result import StudyResult
from costopt.search.scheduler import COUNTED, Progress, TrialScheduler
from costopt.search.spec import is_old, require_same_task, store_or_check_spec, stored_spec
from costopt.search.storage import records
from costopt.search.storage.store import JOURNAL, StoppableStudy, Store, generated_name, study_folder
from costopt.search.storage.workers import WorkerRegistry
from costopt.search.trials.pruner import default_pruner
from costopt.search.trials.sampler import StartersThenTPE, check_sampler, copy_of, starting_settings

MOST_CARRIED = 3  # An old study's winner, and so many less one of its runners-up, are tried again.
_ADVICE = "Put them back to resume it, or start afresh with " + NEW_STUDY + "."


class StudyRun:
    """`study`, `logger` and `result` are set as they come, so the caller has them even after Ctrl-C."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.study: optuna.Study | None = None
        self.logger: Any = None
        self.result: StudyResult | None = None
        self._name, self._predecessor, spec = self._look_up()
        if config.random_state is not None or self._name is None:
            self.seed = seed_from(config.random_state)
        else:  # A new study takes its seed from its name, so that workers that start together agree.
            self.seed = spec["options"]["random_state"] if spec else zlib.crc32(self._name.encode()) % 2**31

    def run(self, source: Source, open_logger: Callable[..., Any] | None) -> None:
        """`open_logger(study, workers)` gives an object with `log(trial)` and `close(result, status)`."""
        setup = source.prepare(self.seed)  # table → schema → units → folds
        objective = Objective(setup)
        with self._running(source, objective, open_logger) as (scheduler, study, pool):
            scheduler.run()  # The trials.
            ranked = choose_winner(study, setup.validation.thresholding.bounds)
            candidates = objective.candidates(ranked, pool)
            self.result = source.conclude(setup, records.finished(study), ranked, candidates)  # blend → rule → model

    @contextmanager
    def _running(
        self, source: Source, objective: Objective, open_logger: Callable[..., Any] | None
    ) -> Iterator[tuple[TrialScheduler, optuna.Study, Pool]]:
        check_sampler(self._config.sampler, objective.setup.space)
        starts, n_trials = self._plan(objective.setup)
        with ExitStack() as stack:
            pool = stack.enter_context(closing(objective.open_pool()))
            study, workers = self._open(objective.setup, starts, stack)
            self.logger = open_logger and open_logger(study, workers)
            self.study, status = study, "FAILED"
            try:
                with closing(Progress(study, n_trials, bool(self._config.verbose))) as progress:
                    listeners = [self.logger.log, progress.update] if self.logger else [progress.update]
                    yield TrialScheduler(objective, study, pool, workers, listeners, n_trials), study, pool
                status = "FINISHED"
            except KeyboardInterrupt:
                status = "KILLED"
                pool.interrupt()
                if (result := objective.result_if_any(study)) is not None:
                    self.result = result
                    source.warn_of_interruption()
                raise
            finally:
                if self.logger:
                    self.logger.close(self.result, status)

    def _store(self, name: str) -> Store:
        return Store.open(self._config.storage or study_folder(default_root(), name) / JOURNAL)

    def _look_up(self) -> tuple[str | None, optuna.Study | None, dict[str, Any] | None]:
        """The name to run under, the study of an older format that this one carries forward, and the latest spec."""
        config, name = self._config, self._config.study_name
        if name is None or (config.storage is None and not (study_folder(default_root(), name) / JOURNAL).exists()):
            return name, None, None
        store = self._store(name)
        known = [store.study(one) for one in store.generations(name)[-2:]] if config.if_exists == "resume" else []
        specs = list(map(stored_spec, known))
        if specs and is_old(specs[-1]):
            return store.name_for(name, "new"), known[-1], specs[-1]
        # A successor that was killed at once has no spec yet.
        if len(specs) == 2 and is_old(specs[0]) and (specs[1] is None or specs[1].get("predecessor")):
            return known[1].study_name, known[0], specs[1] or specs[0]
        return store.name_for(name, config.if_exists), None, specs[-1] if specs else None

    def _plan(self, setup: Setup) -> tuple[list[dict[str, Any]], int | None]:
        """The settings to try first, and the most trials to run."""
        samples_thresholds = setup.validation.thresholding.mode == "sample"
        starts = starting_settings(self._config.start_from, setup.space, samples_thresholds)
        if self._predecessor is None:
            return starts, self._most_trials(setup, len(starts))
        require_same_task(self._predecessor, setup.spec, _ADVICE)
        best = records.ranked(records.finished(self._predecessor))[:MOST_CARRIED]
        carried = starting_settings(best, setup.space, samples_thresholds)
        n_trials = self._most_trials(setup, len(carried + starts))
        n_old = len(self._predecessor.get_trials(deepcopy=False, states=COUNTED))
        return carried + starts, n_trials and max(n_trials - n_old, min(len(carried + starts), n_trials), 1)

    def _most_trials(self, setup: Setup, n_starts: int) -> int | None:
        """An estimator with nothing to search gets one trial for each strategy and each start."""
        config, space = self._config, setup.space
        if set(space.distributions) - {"strategy"} or setup.validation.thresholding.mode == "sample":
            return config.n_trials
        if isinstance(config.sampler, GridSampler) or (config.sampler is not None and space.distributions):
            return config.n_trials
        if config.estimator is not None:
            return min(n_starts + len(space.starters), config.n_trials or sys.maxsize)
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
        config, validation = self._config, setup.validation
        # What a start leaves unsaid is taken from the first of the usual starters.
        starters = [setup.space.starters[0]] * len(starts) + setup.space.starters
        sampler = copy_of(config.sampler) or StartersThenTPE(starters, self.seed, bool(validation.thresholding.bounds))
        default = default_pruner(validation, len(set(config.strategies)))
        pruner = default if config.pruner == "auto" else copy.deepcopy(config.pruner) or NopPruner()
        if self._name is None and config.storage is None and config.tracking is False:
            # Hyperband draws its brackets from the study's name, so the seed names it.
            study = Store.open(optuna.storages.InMemoryStorage()).study(f"study-{self.seed}", sampler, pruner)
            self._begin(study, setup.spec, starts)
            return study, None
        name = self._name or generated_name()
        store = self._store(config.study_name or name)
        study = store.study(name, sampler, pruner)
        if study.get_trials(deepcopy=False) and stored_spec(study) is None:
            raise ValueError(
                f"The study {study.study_name!r} exists, but costopt did not make it. Choose another study_name."
            )
        workers = stack.enter_context(WorkerRegistry(study, store.folder))
        with workers.turn():
            self._begin(study, setup.spec, starts)
        workers.fail_stale_trials()
        return study, workers

    def _begin(self, study: optuna.Study, spec: dict[str, Any], starts: list[dict[str, Any]]) -> None:
        if self._predecessor is not None and stored_spec(study) is None:
            spec = spec | {"predecessor": self._predecessor.study_name}
            warnings.warn(
                f"The study {spec['predecessor']!r} is from an earlier costopt, and stays as it is. It goes on as "
                f"{study.study_name!r}, which tries its best settings first. Its trials count towards the total.",
                stacklevel=2,
            )
        store_or_check_spec(study, spec, (), _ADVICE)
        enqueued = [trial.system_attrs.get("fixed_params") for trial in study.get_trials(deepcopy=False)]
        for start in starts:
            if start not in enqueued:  # A resumed study has had them.
                study.enqueue_trial(start)
