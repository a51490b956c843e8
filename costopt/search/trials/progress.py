"""The progress bar of a study."""

import sys

from optuna import Study
from optuna.trial import FrozenTrial
from tqdm import tqdm

from costopt.decisions.intervals import amount
from costopt.search.storage.records import OUTCOME, read
from costopt.search.trials.budget import COUNTED


def progress_bar(total: int | None, unit: str, shown: bool, done: int = 0) -> tqdm:
    """A bar that shows only in a terminal or a notebook, since a log file would fill with its frames."""
    is_visible = shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    return tqdm(total=total, initial=done, unit=unit, disable=not is_visible)


class Progress:
    """A bar that counts a study's trials, those of other workers too, and shows the best cost so far."""

    def __init__(self, study: Study, n_trials: int | None, shown: bool) -> None:
        self._study = study
        n_done = len(study.get_trials(deepcopy=False, states=COUNTED))
        total = None if n_trials is None else max(n_trials, n_done)
        self._bar = progress_bar(total, "trial", shown, n_done)

    def update(self, _: FrozenTrial) -> None:
        """Bring the bar up to date. The scheduler calls this with each trial that ends."""
        if self._bar.disable:
            return
        trials = self._study.get_trials(deepcopy=False, states=COUNTED)
        outcomes = [read(trial.user_attrs, OUTCOME) for trial in trials if OUTCOME in trial.user_attrs]
        costs = [outcome["cv_cost"] for outcome in outcomes if not outcome["shortfall"]]
        best_cost = amount(min(costs)) if costs else "none yet"
        n_pruned = len(trials) - len(outcomes)
        self._bar.set_postfix_str(f"best cost {best_cost}, {n_pruned} pruned", refresh=False)
        self._bar.update(len(trials) - self._bar.n)

    def close(self) -> None:
        self._bar.close()
