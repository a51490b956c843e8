"""One trial, from its suggested settings through its folds to its cost."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import optuna
from optuna.pruners import BasePruner, WilcoxonPruner
from optuna.trial import BaseTrial

from costopt._base.arrays import Floats, Ints, mean, take
from costopt.decisions.constraints.bounds import confusion_table
from costopt.decisions.rule import METACOST, Rule, row_costs
from costopt.decisions.sample import Sample, measures, right_actions
from costopt.learners.base import FoldFit, storable
from costopt.learners.trainer import FitRequest
from costopt.search.final.blend import smoothed_regret
from costopt.search.pools import Job, Pool
from costopt.search.preparing import Setup
from costopt.search.storage import records
from costopt.search.storage.records import Outcome
from costopt.search.trials.pruner import FoldPruner
from costopt.search.trials.suggester import Suggester
from costopt.validation.scheme import FittedRule
from costopt.validation.settings import Settings, as_settings

# One fold's cost is largely luck. So the pruner sees a score, of which this share is the smoothed cost: a Brier score
# that is weighted by the costs, and moves with every probability. The rest is the cost itself.
_SMOOTH_SHARE = 0.8
# The smoothed cost knows nothing of thresholds, so it counts for less where trials differ in them.
_SMOOTH_SHARE_IF_THRESHOLDS_MATTER = 0.5


class FoldResult(NamedTuple):
    """How a trial did on one fold, or at its first look.

    `score` is what the pruner sees, `cost` is the mean over the held-out rows, and `weight` is their total weight.
    """

    score: float
    cost: float
    weight: float
    rule: Rule | None


class TrialRun:
    """A trial that is under way. Call `advance` until it gives a cost.

    Folds may be trained ahead and anywhere, but are judged in order, so timing never changes a study. `keep` is given
    the outcome and the fold models if the trial is completed.
    """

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
        self._pruner: BasePruner | None = None
        if isinstance(trial, optuna.Trial) and len(trial.study.directions) == 1:
            self._study = trial.study
            self._pruner = trial.study.pruner
        # Only a `FoldPruner` gets a first look, since other pruners would read its report as a fold's.
        wants_look = isinstance(self._pruner, FoldPruner) and self._pruner.keep_after_look is not None
        self._is_looking = wants_look and setup.trainer.learner.is_tuned

        self._smooth_share = _smooth_share(setup, self.settings)
        self._jobs: deque[Job] = deque()
        self._fits: list[FoldFit] = []
        self._fold_results: list[FoldResult] = []

    def submit(self, n_folds: int) -> None:
        """Have up to `n_folds` of the coming folds in training. None starts before the first look is judged."""
        if self._is_looking:
            if not self._jobs:
                self._jobs.append(self._pool.submit(FitRequest(self.settings, 0, is_look=True)))
            return
        n_folds_left = self._n_folds - len(self._fits)
        while len(self._jobs) < min(n_folds, n_folds_left):
            next_fold = len(self._fits) + len(self._jobs)
            self._jobs.append(self._pool.submit(FitRequest(self.settings, next_fold)))

    def cancel(self) -> None:
        """Drop the folds that are in training."""
        while self._jobs:
            self._jobs.pop().cancel()

    def advance(self, n_folds_ahead: int = 1, may_prune: bool = True) -> float | None:
        """Wait for the first look or the next fold. Give the trial's cost after the last, or raise TrialPruned."""
        self.submit(n_folds_ahead)
        fit = self._jobs.popleft().result()
        fold_result = self._judge(fit)
        if self._is_looking:
            self._report_look(fold_result)
            cost_so_far = fold_result.cost
        else:
            self._report_fold(fit, fold_result)
            cost_so_far = self._mean_over_folds([fold.cost for fold in self._fold_results])
        if len(self._fits) == self._n_folds:
            return self._finish()
        if may_prune and self._study is not None and self.trial.should_prune():
            self._record_pruning(self._study, cost_so_far, fold_result.rule)
            raise optuna.TrialPruned
        return None

    def _judge(self, fit: FoldFit) -> FoldResult:
        """Decide the rows that this fit held out, and give their cost and the score for the pruner."""
        validation = self._validation
        margins_by_fold = [fold.margins for fold in (*self._fits, fit)]
        fitted_rule = validation.judge_fold(margins_by_fold, self.settings, self._is_looking)
        sample = fitted_rule.sample
        costs = row_costs(sample.costs, sample.y, fitted_rule.decisions)
        smoothed_costs = sample.smoothed_costs(validation.data.scale)
        scores = self._smooth_share * smoothed_costs + (1 - self._smooth_share) * costs
        weight = len(sample.y) if sample.weights is None else float(sample.weights.sum())
        return FoldResult(
            score=_rounded_mean(scores, sample.weights),
            cost=_rounded_mean(costs, sample.weights),
            weight=weight,
            rule=fitted_rule.decider.rule,
        )

    def _report_look(self, look: FoldResult) -> None:
        """Tell the pruner of the first look, as step 0. The folds come next."""
        self._is_looking = False
        self.trial.set_user_attr(records.LOOK, look.cost)
        self.trial.report(look.score, 0)

    def _report_fold(self, fit: FoldFit, fold_result: FoldResult) -> None:
        """Keep a fold's model and result, and tell the pruner of it. The first fold is step 1."""
        self._fits.append(fit)
        self._fold_results.append(fold_result)
        if self._study is None:
            return
        # Wilcoxon's test pairs the folds' own scores. Every other pruner reads a report as the standing so far.
        if isinstance(self._pruner, WilcoxonPruner):
            score = fold_result.score
        else:
            score = self._mean_over_folds([fold.score for fold in self._fold_results])
        self.trial.report(score, len(self._fits))

    def _mean_over_folds(self, values: list[float]) -> float:
        """The mean of one value for each fold so far, where a fold counts as much as its rows do."""
        weights = [fold.weight for fold in self._fold_results]
        return _rounded_mean(np.array(values), np.array(weights))

    def _record_pruning(self, study: optuna.Study, cost_so_far: float, rule: Rule | None) -> None:
        """Store how far the trial came, and what it would have cost."""
        progress = {
            "fold_costs": [fold.cost for fold in self._fold_results],
            "thresholds": None if rule is None else rule.thresholds.tolist(),
            "settings": storable(self.settings),
        }
        self.trial.set_user_attr(records.PARTIAL_COST, cost_so_far)
        self.trial.set_user_attr(records.PARTIAL, progress)
        # Optuna takes the last report as a pruned trial's value.
        full_cost = projected_cost(study, self.trial.number, step=len(self._fits))
        self.trial.report(full_cost, self._n_folds)

    def _finish(self) -> float:
        """Judge all the folds together, store the outcome with the trial, and give its cost."""
        validation = self._validation
        margins = np.concatenate([fit.margins for fit in self._fits])
        fitted_rule = validation.judge(margins, self.settings)
        outcome = self._outcome(fitted_rule)

        rule = outcome.decider.rule
        if rule is not None:
            self._suggester.record_thresholds(as_settings(rule.thresholds, validation.data))
        if validation.thresholding.bounds and hasattr(self.trial, "set_constraint"):  # Optuna 4 asks the sampler.
            self.trial.set_constraint("shortfall", outcome.shortfall)
        self._record_measures(fitted_rule.sample, fitted_rule.decisions)
        positions = validation.stored_positions
        records.write(self.trial, records.PREDICTIONS, records.pack_margins(margins[positions]))
        records.write(self.trial, records.DECISIONS, records.pack_decisions(fitted_rule.decisions[positions]))
        records.write(self.trial, records.OUTCOME, outcome.to_json())

        self._keep(outcome, self._fits)
        return outcome.cv_cost

    def _outcome(self, fitted_rule: FittedRule) -> Outcome:
        """What the study stores of this trial, from the rule that was fitted on all of its folds."""
        sample = fitted_rule.sample
        costs = row_costs(sample.costs, sample.y, fitted_rule.decisions)
        fold_ends = np.cumsum([len(fit.margins) for fit in self._fits])
        rows_by_fold = np.split(np.arange(len(costs)), fold_ends[:-1])
        # JSON has no infinity and no NaN.
        nearest = [value if np.isfinite(value) else None for value in fitted_rule.priced.nearest]
        return Outcome(
            settings=storable(self.settings),
            decider=fitted_rule.decider,
            rounds=[fit.rounds for fit in self._fits],
            cv_cost=_rounded_mean(costs, sample.weights),
            fold_costs=[_rounded_mean(costs[rows], take(sample.weights, rows)) for rows in rows_by_fold],
            shortfall=fitted_rule.priced.shortfall,
            nearest=nearest,
            smooth_regret=smoothed_regret(sample, self._validation.data.scale),
        )

    def _record_measures(self, sample: Sample, decisions: Ints) -> None:
        """Store each class's recall, and each action's precision and rate."""
        matrix = self._validation.data.matrix
        confusion = confusion_table(sample.y, decisions, sample.weights, sample.costs.shape[-2:])
        for name, values in measures(confusion, right_actions(matrix, sample.costs)).items():
            labels = matrix.classes if name == "recall" else matrix.actions
            values_by_label = {}
            for label, value in zip(labels, values.tolist(), strict=True):
                values_by_label[str(label)] = None if np.isnan(value) else value
            self.trial.set_user_attr(name, values_by_label)


def _smooth_share(setup: Setup, settings: Settings) -> float:
    """How much of this trial's score is the smoothed cost."""
    # Better probabilities mean cheaper decisions, unless the thresholds are sampled or fixed, or MetaCost competes.
    follows_probabilities = setup.validation.mode_for(settings) in ("solve", "theoretical")
    if follows_probabilities and METACOST not in setup.config.strategies:
        return _SMOOTH_SHARE
    return _SMOOTH_SHARE_IF_THRESHOLDS_MATTER


def _rounded_mean(values: Floats, weights: Floats | None) -> float:
    """The mean to 13 digits, so that equal costs that were reached through different sums still tie.

    A float has about 16 digits, and the order of a long sum can change the last two or three.
    """
    return float(f"{mean(values, weights):.13g}")


def projected_cost(study: optuna.Study, number: int, step: int) -> float:
    """What a pruned trial would have cost on all the folds, or NaN if no complete trial has come by `step`.

    Its cost so far would not compare with a full one, since folds differ. So each complete trial that was ahead of it
    at `step` gives a guess: one that was 0.02 ahead, and cost 0.50 in the end, gives 0.52. This is their mean. If no
    complete trial was ahead, it is the mean cost of the complete ones.
    """
    trials = study.get_trials(deepcopy=False)
    score = trials[number].intermediate_values[step]
    complete_costs = []
    projections = []
    for other, outcome in records.ranked(records.on_present_folds(trials)):
        if outcome.shortfall or step not in other.intermediate_values:
            continue
        complete_costs.append(outcome.cv_cost)
        lag = score - other.intermediate_values[step]
        if lag >= 0:
            projections.append(outcome.cv_cost + lag)
    if projections:
        return float(np.mean(projections))
    if complete_costs:
        return float(np.mean(complete_costs))
    return np.nan
