"""The progress bar."""

import sys

from optuna import Study
from optuna.trial import FrozenTrial
from tqdm import tqdm

from costopt.decisions.intervals import amount
from costopt.search.running.budget import COUNTED
from costopt.search.storage.records import OUTCOME, read


def progress_bar(total: int | None, unit: str, shown: bool, done: int = 0) -> tqdm:
    shown = shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)  # A log file would fill with its frames.
    return tqdm(total=total, initial=done, unit=unit, disable=not shown)


class Progress:
    def __init__(self, study: Study, n_trials: int | None, shown: bool) -> None:
        self._study = study
        done = len(study.get_trials(deepcopy=False, states=COUNTED))
        self._bar = progress_bar(n_trials and max(n_trials, done), "trial", shown, done)

    def update(self, _: FrozenTrial) -> None:
        if self._bar.disable:
            return
        trials = self._study.get_trials(deepcopy=False, states=COUNTED)
        outcomes = [read(trial.user_attrs, OUTCOME) for trial in trials if OUTCOME in trial.user_attrs]
        costs = [outcome["cv_cost"] for outcome in outcomes if not outcome["shortfall"]]
        best = amount(min(costs)) if costs else "none yet"
        self._bar.set_postfix_str(f"best cost {best}, {len(trials) - len(outcomes)} pruned", refresh=False)
        self._bar.update(len(trials) - self._bar.n)

    def close(self) -> None:
        self._bar.close()
