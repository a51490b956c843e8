"""One call of `fit`: open or resume the study, and run its trials to a result."""

import copy
import sys
import warnings
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import optuna
from optuna.pruners import NopPruner
from optuna.samplers import GridSampler

from costopt._base.advice import NEW_STUDY
from costopt._base.folders import default_root
from costopt._base.seeds import seed_from
from costopt.search.config import Config
from costopt.search.objective import Objective
from costopt.search.problem import Problem
from costopt.search.result import StudyResult
from costopt.search.running.progress import Progress
from costopt.search.running.scheduler import TrialScheduler
from costopt.search.storage.spec import store_or_check_spec, stored_spec
from costopt.search.storage.store import JOURNAL, StoppableStudy, Store, generated_name, study_folder
from costopt.search.study_defaults import StudyDefaults, defaults_of
from costopt.search.trials.pruner import default_pruner
from costopt.search.trials.sampler import StartersThenTPE
from costopt.search.trials.suggestions import check_sampler, copy_of, starting_settings
from costopt.search.workers.registry import WorkerRegistry


class StudyRun:
    """`study`, `logger` and `result` are set as they come, so the caller has them even after Ctrl-C."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.study: optuna.Study | None = None
        self.logger: Any = None
        self.result: StudyResult | None = None

    def seed_and_defaults(self) -> tuple[int, StudyDefaults]:
        """A named study keeps both. A new one takes its seed from its name, so that workers starting together agree."""
        config, spec = self._config, None
        name = config.study_name
        if name is not None and (config.storage is not None or self._journal(name).exists()):
            store = Store.open(config.storage or self._journal(name))
            name = store.name_for(name, config.if_exists)
            spec = stored_spec(store.study(name)) if name in store.generations(config.study_name) else None
        if config.random_state is not None or name is None:
            return seed_from(config.random_state), defaults_of(spec)
        return spec["options"]["random_state"] if spec else zlib.crc32(name.encode()) % 2**31, defaults_of(spec)

    def run(self, objective: Objective, open_logger: Callable[..., Any] | None) -> None:
        """`open_logger(study, workers)` gives an object with `log(trial)` and `close(result, status)`."""
        problem = objective.problem
        check_sampler(self._config.sampler, problem.space)
        starts = starting_settings(self._config.start_from, problem.space, problem.thresholding.mode == "sample")
        n_trials = self._most_trials(problem, len(starts))
        with ExitStack() as stack:
            pool = stack.enter_context(closing(objective.open_pool()))
            study, workers = self._open(problem, starts, stack)
            self.logger = open_logger and open_logger(study, workers)
            self.study, status = study, "FAILED"
            try:
                with closing(Progress(study, n_trials, bool(self._config.verbose))) as progress:
                    listeners = [self.logger.log, progress.update] if self.logger else [progress.update]
                    TrialScheduler(objective, study, pool, workers, listeners, n_trials).run()
                self.result, status = objective.result(study, pool), "FINISHED"
            except KeyboardInterrupt:
                status = "KILLED"
                pool.interrupt()
                self.result = objective.result_if_any(study)
                raise
            finally:
                if self.logger:
                    self.logger.close(self.result, status)

    def _journal(self, name: str) -> Path:
        return study_folder(default_root(), name) / JOURNAL

    def _most_trials(self, problem: Problem, n_starts: int) -> int | None:
        """An estimator with nothing to search gets one trial for each strategy and each start."""
        config, space = self._config, problem.space
        if set(space.distributions) - {"strategy"} or problem.thresholding.mode == "sample":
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
        self, problem: Problem, starts: list[dict[str, Any]], stack: ExitStack
    ) -> tuple[StoppableStudy, WorkerRegistry | None]:
        config = self._config
        # What a start leaves unsaid is taken from the first of the usual starters.
        starters = [problem.space.starters[0]] * len(starts) + problem.space.starters
        sampler = copy_of(config.sampler) or StartersThenTPE(starters, problem.seed, bool(problem.thresholding.bounds))
        default = default_pruner(problem.data, len(problem.space.strategies), problem.defaults)
        pruner = default if config.pruner == "auto" else copy.deepcopy(config.pruner) or NopPruner()
        if config.study_name is None and config.storage is None and config.tracking is False:
            # Hyperband draws its brackets from the study's name, so the seed names it.
            study = Store.open(optuna.storages.InMemoryStorage()).study(f"study-{problem.seed}", sampler, pruner)
            _prepare(study, problem.spec, starts)
            return study, None
        name = config.study_name or generated_name()
        store = Store.open(config.storage or self._journal(name))
        study = store.study(store.name_for(name, config.if_exists), sampler, pruner)
        if study.get_trials(deepcopy=False) and stored_spec(study) is None:
            raise ValueError(
                f"The study {study.study_name!r} exists, but costopt did not make it. Choose another study_name."
            )
        workers = stack.enter_context(WorkerRegistry(study, store.folder))
        with workers.turn():
            _prepare(study, problem.spec, starts)
        workers.fail_stale_trials()
        return study, workers


def _prepare(study: optuna.Study, spec: dict[str, Any], starts: list[dict[str, Any]]) -> None:
    advice = "Put them back to resume it, or start afresh with " + NEW_STUDY + "."
    store_or_check_spec(study, spec, (), advice)
    enqueued = [trial.system_attrs.get("fixed_params") for trial in study.get_trials(deepcopy=False)]
    for start in starts:
        if start not in enqueued:  # A resumed study has had them.
            study.enqueue_trial(start)
