"""One trial, from its suggested settings through its folds to its cost."""

from collections import deque
from collections.abc import Callable

import numpy as np
import optuna
from optuna.trial import BaseTrial

from costopt._base.arrays import Floats, Ints, mean, take
from costopt.decisions.constraints.bounds import confusion_table
from costopt.decisions.rule import METACOST, Rule, row_costs
from costopt.decisions.sample import Sample, measures, right_actions
from costopt.learners.base import FoldFit, storable
from costopt.learners.trainer import FitRequest
from costopt.search.final.blend import smoothed_regret
from costopt.search.pipeline import Setup
from costopt.search.pools import Job, Pool
from costopt.search.storage import records
from costopt.search.storage.records import Outcome
from costopt.search.trials.pruner import FoldPruner
from costopt.search.trials.suggester import Suggester
from costopt.validation.settings import as_settings

# How much of the score that the pruner sees is the smoothed cost, the rest being the cost itself.
_SMOOTH_SHARE, _SMOOTH_SHARE_IF_THRESHOLDS_MATTER = 0.8, 0.5


def _figure(values: Floats, weights: Floats | None) -> float:
    # Equal costs reached through different sums must still tie.
    return float(f"{mean(values, weights):.13g}")


class TrialRun:
    """Folds may be trained ahead and anywhere, but are judged in order, so timing never changes a study."""

    def __init__(
        self, setup: Setup, trial: BaseTrial, pool: Pool, keep: Callable[[Outcome, list[FoldFit]], None]
    ) -> None:
        self.trial = trial
        self._validation = setup.validation
        self._pool = pool
        self._keep = keep
        self._n_folds = len(setup.validation.splits)
        self._suggester = Suggester(setup.space, trial, setup.validation.thresholding.start.thresholds)
        self.settings = self._suggester.settings()
        trial.set_user_attr(records.ORIGIN, self._suggester.origin)

        # A FixedTrial has no study, and Optuna cannot prune on several objectives.
        self._study: optuna.Study | None = None
        if isinstance(trial, optuna.Trial) and len(trial.study.directions) == 1:
            self._study = trial.study
        self._pruner = self._study.pruner if self._study else None
        # Other pruners would read a look's report as a fold's.
        wants_look = isinstance(self._pruner, FoldPruner) and self._pruner.keep_after_look is not None
        self._is_looking = wants_look and setup.trainer.learner.is_tuned

        # Better probabilities mean cheaper decisions, unless the thresholds are sampled or fixed, or MetaCost competes.
        follows_probabilities = setup.validation.mode_for(self.settings) in ("solve", "theoretical")
        if follows_probabilities and METACOST not in setup.config.strategies:
            self._smooth_share = _SMOOTH_SHARE
        else:
            self._smooth_share = _SMOOTH_SHARE_IF_THRESHOLDS_MATTER
        self._jobs: deque[Job] = deque()
        self._fits: list[FoldFit] = []
        self._fold_scores: list[float] = []
        self._fold_costs: list[float] = []
        self._fold_weights: list[float] = []

    def submit(self, n_folds: int) -> None:
        """Have up to `n_folds` of the coming folds in training. None starts before the first look is judged."""
        if self._is_looking:
            self._jobs = self._jobs or deque([self._pool.submit(FitRequest(self.settings, 0, is_look=True))])
            return
        while len(self._jobs) < min(n_folds, self._n_folds - len(self._fits)):
            self._jobs.append(self._pool.submit(FitRequest(self.settings, len(self._fits) + len(self._jobs))))

    def cancel(self) -> None:
        while self._jobs:
            self._jobs.pop().cancel()

    def advance(self, n_folds_ahead: int = 1, may_prune: bool = True) -> float | None:
        """Wait for the first look or the next fold. Give the trial's cost after the last, or raise TrialPruned."""
        self.submit(n_folds_ahead)
        fit = self._jobs.popleft().result()
        score, cost, weight, rule = self._judge(fit)
        if self._is_looking:
            self._is_looking = False
            self.trial.set_user_attr(records.LOOK, cost)
            self.trial.report(score, 0)
        else:
            cost = self._add_fold(fit, score, cost, weight)
        if len(self._fits) == self._n_folds:
            return self._finish()
        if may_prune and self._study and self.trial.should_prune():
            self.trial.set_user_attr(records.PARTIAL_COST, cost)
            thresholds = None if rule is None else rule.thresholds.tolist()
            self.trial.set_user_attr(
                records.PARTIAL,
                {"fold_costs": self._fold_costs, "thresholds": thresholds, "settings": storable(self.settings)},
            )
            # Optuna takes the last report as a pruned trial's value.
            self.trial.report(projected_cost(self._study, self.trial.number, len(self._fits)), self._n_folds)
            raise optuna.TrialPruned
        return None

    def _so_far(self, by_fold: list[float]) -> float:
        return _figure(np.array(by_fold), np.array(self._fold_weights))

    def _judge(self, fit: FoldFit) -> tuple[float, float, float, Rule | None]:
        """One fold's score, cost and weight, and the rule that decided it."""
        validation, margins = self._validation, [one.margins for one in (*self._fits, fit)]
        decider, _, sample, decisions = validation.judge_fold(margins, self.settings, self._is_looking)
        costs, share = row_costs(sample.costs, sample.y, decisions), self._smooth_share
        return (
            _figure(share * sample.smoothed_costs(validation.data.scale) + (1 - share) * costs, sample.weights),
            _figure(costs, sample.weights),
            len(sample.y) if sample.weights is None else float(sample.weights.sum()),
            decider.rule,
        )

    def _add_fold(self, fit: FoldFit, score: float, cost: float, weight: float) -> float:
        """Report a fold, and give the cost so far."""
        self._fits.append(fit)
        self._fold_scores.append(score)
        self._fold_costs.append(cost)
        self._fold_weights.append(weight)
        # Wilcoxon's test pairs the folds' own scores. Every other pruner reads a report as the standing so far.
        paired = isinstance(self._pruner, optuna.pruners.WilcoxonPruner)
        if self._study:
            self.trial.report(score if paired else self._so_far(self._fold_scores), len(self._fits))
        return self._so_far(self._fold_costs)

    def _finish(self) -> float:
        validation, trial = self._validation, self.trial
        margins = np.concatenate([fit.margins for fit in self._fits])
        decider, priced, sample, decisions = validation.judge(margins, self.settings)
        costs = row_costs(sample.costs, sample.y, decisions)
        by_fold = np.split(np.arange(len(costs)), np.cumsum([len(fit.margins) for fit in self._fits])[:-1])
        outcome = Outcome(
            settings=storable(self.settings),
            decider=decider,
            rounds=[fit.rounds for fit in self._fits],
            cv_cost=_figure(costs, sample.weights),
            fold_costs=[_figure(costs[rows], take(sample.weights, rows)) for rows in by_fold],
            score=_figure(costs, sample.weights),
            shortfall=priced.shortfall,
            nearest=[value if np.isfinite(value) else None for value in priced.nearest],
            format_version=records.FORMAT_VERSION,
            smooth_regret=smoothed_regret(sample, validation.data.scale),
        )
        if decider.rule is not None:
            self._suggester.record(as_settings(decider.rule.thresholds, validation.data))
        if validation.thresholding.bounds and hasattr(trial, "set_constraint"):  # Optuna 4 asks the sampler.
            trial.set_constraint("shortfall", outcome.shortfall)
        self._record_measures(sample, decisions)
        records.write(trial, records.PREDICTIONS, records.pack_margins(margins[validation.stored_positions]))
        records.write(trial, records.DECISIONS, records.pack_decisions(decisions[validation.stored_positions]))
        records.write(trial, records.OUTCOME, outcome.to_json())
        self._keep(outcome, self._fits)
        return outcome.cv_cost

    def _record_measures(self, sample: Sample, decisions: Ints) -> None:
        matrix = self._validation.data.matrix
        confusion = confusion_table(sample.y, decisions, sample.weights, sample.costs.shape[-2:])
        for name, values in measures(confusion, right_actions(matrix, sample.costs)).items():
            pairs = zip(matrix.classes if name == "recall" else matrix.actions, values.tolist(), strict=True)
            self.trial.set_user_attr(name, {str(label): None if np.isnan(value) else value for label, value in pairs})


def projected_cost(study: optuna.Study, number: int, step: int) -> float:
    """What a pruned trial would have cost on all the folds, or NaN if no complete trial has come by `step`.

    Its own cost so far would not compare, since folds differ. So this is the cost of the complete trials that were
    ahead, plus how far it was behind them. If only pruned ones were ahead, it is that of the complete ones.
    """
    trials = study.get_trials(deepcopy=False)
    own = trials[number].intermediate_values[step]
    complete = [(one.intermediate_values, outcome) for one, outcome in records.ranked(trials) if not outcome.shortfall]
    gaps = [(outcome.cv_cost, own - reports[step]) for reports, outcome in complete if step in reports]
    costs = [cost + behind for cost, behind in gaps if behind >= 0] or [cost for cost, _ in gaps]
    return float(np.mean(costs)) if costs else np.nan
