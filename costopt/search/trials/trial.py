"""One trial, from its suggested settings through its folds to its cost."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import optuna

from costopt._base.arrays import Floats, Ints, mean, take
from costopt.decisions.constraints.bounds import confusion_table
from costopt.decisions.decider import METACOST
from costopt.decisions.measures import measures, right_actions
from costopt.decisions.rule import Rule, normalised, row_costs
from costopt.decisions.sample import Sample
from costopt.learners.base import FoldFit
from costopt.learners.trainer import FitRequest
from costopt.search.problem import Problem
from costopt.search.storage import records
from costopt.search.storage.records import Outcome
from costopt.search.trials.judging import judge_fold, judge_folds
from costopt.search.trials.pruner import FoldPruner
from costopt.search.trials.suggestions import Suggester
from costopt.search.workers.local_pool import Job, Pool

# How much of the score that the pruner sees is the smoothed cost, the rest being the cost itself.
_SMOOTH_SHARE, _SMOOTH_SHARE_IF_THRESHOLDS_MATTER = 0.8, 0.5
_SAMPLED_ODDS_FACTOR = 8.0  # Either way from the theoretical odds. Calibrated probabilities need far less.


def winner_scores(problem: Problem, sample: Sample, decisions: Ints) -> Floats:
    """Each row's part in the score that picks the winner. That is its cost, except in some old studies."""
    by_cost_alone = problem.defaults.compares_costs or problem.thresholding.bounds or not problem.follows_probabilities
    return _blend(problem, sample, decisions, 0.0 if by_cost_alone else _SMOOTH_SHARE)


def _blend(problem: Problem, sample: Sample, decisions: Ints, share: float) -> Floats:
    costs = row_costs(sample.costs, sample.y, decisions)
    return costs if share == 0 else share * sample.smoothed_costs(problem.trainer.scale) + (1 - share) * costs


def _figure(values: Floats, weights: Floats | None) -> float:
    # Equal costs reached through different sums must still tie.
    return float(f"{mean(values, weights):.13g}")


def start_of(problem: Problem, outcome: Outcome) -> Rule:
    """The thresholds that this trial began with: the study's, or else the sampler's, without any prices."""
    start, rule = problem.thresholding.start, outcome.decider.rule
    return rule.rescaled(start.scale) if rule and problem.thresholding.mode == "sample" else start


class TrialRun:
    """Folds may be trained ahead and anywhere, but are judged in order, so timing never changes a study."""

    def __init__(
        self, problem: Problem, trial: optuna.Trial, pool: Pool, keep: Callable[[Outcome, list[FoldFit]], None]
    ) -> None:
        self.problem, self.trial, self._pool, self._keep = problem, trial, pool, keep
        self._suggester = Suggester(problem.space, trial)
        self.settings = self._suggester.settings()
        self._can_report = len(trial.study.directions) == 1  # Optuna cannot prune on several objectives.
        self._mode = problem.thresholding.mode_for(self.settings["strategy"] == METACOST)
        self._start = self._sampled_rule() if self._mode == "sample" else problem.thresholding.start
        # Other pruners would read a look's report as a fold's.
        pruner = trial.study.pruner
        wants_look = isinstance(pruner, FoldPruner) and pruner.keep_after_look is not None
        may_look = problem.defaults.first_looks and problem.trainer.learner.is_tuned
        self._is_looking = wants_look and may_look and self._can_report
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
        while len(self._jobs) < min(n_folds, self.problem.n_folds - len(self._fits)):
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
        if len(self._fits) == self.problem.n_folds:
            return self._finish()
        if may_prune and self._can_report and self.trial.should_prune():
            self.trial.set_user_attr(records.PARTIAL_COST, cost)
            thresholds = None if rule is None else rule.thresholds.tolist()
            self.trial.set_user_attr(records.PARTIAL, {"fold_costs": self._fold_costs, "thresholds": thresholds})
            if self.problem.defaults.compares_costs:  # Optuna takes the last report as a pruned trial's value.
                self.trial.report(projected_cost(self.trial, len(self._fits)), self.problem.n_folds)
            raise optuna.TrialPruned
        return None

    def _sampled_rule(self) -> Rule:
        """Each parameter is c_j / (c_j + c_reference), which for two classes is the threshold itself."""
        start = self.problem.thresholding.start
        odds = np.ones(len(start.thresholds))
        for position, name in self.problem.threshold_names.items():
            theoretical = start.thresholds[position] / start.thresholds[self.problem.trainer.by_mistake_cost[-1]]
            low, high = (
                float(f"{1 / (1 + factor / theoretical):.6g}")
                for factor in (_SAMPLED_ODDS_FACTOR, 1 / _SAMPLED_ODDS_FACTOR)
            )
            share = self.trial.suggest_float(name, low, high, log=True)
            odds[position] = share / (1 - share)
        return start.with_thresholds(normalised(odds))

    def _so_far(self, by_fold: list[float]) -> float:
        return _figure(np.array(by_fold), np.array(self._fold_weights))

    def _judge(self, fit: FoldFit) -> tuple[float, float, float, Rule | None]:
        """One fold's score, cost and weight, and the rule that decided it."""
        problem, margins = self.problem, [one.margins for one in (*self._fits, fit)]
        decider, _, sample, decisions = judge_fold(problem, self.settings, margins, self._start, self._is_looking)
        share = _SMOOTH_SHARE if problem.follows_probabilities else _SMOOTH_SHARE_IF_THRESHOLDS_MATTER
        return (
            _figure(_blend(problem, sample, decisions, share), sample.weights),
            _figure(row_costs(sample.costs, sample.y, decisions), sample.weights),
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
        paired = isinstance(self.trial.study.pruner, optuna.pruners.WilcoxonPruner)
        if self._can_report:
            self.trial.report(score if paired else self._so_far(self._fold_scores), len(self._fits))
        return self._so_far(self._fold_costs)

    def _finish(self) -> float:
        problem, trial = self.problem, self.trial
        margins = np.concatenate([fit.margins for fit in self._fits])
        decider, priced, sample, decisions = judge_folds(problem, self.settings, margins, self._start)
        costs = row_costs(sample.costs, sample.y, decisions)
        by_fold = np.split(np.arange(len(costs)), np.cumsum([len(fit.margins) for fit in self._fits])[:-1])
        outcome = Outcome(
            settings=self.settings,
            decider=decider,
            rounds=[fit.rounds for fit in self._fits],
            cv_cost=_figure(costs, sample.weights),
            fold_costs=[_figure(costs[rows], take(sample.weights, rows)) for rows in by_fold],
            score=_figure(winner_scores(problem, sample, decisions), sample.weights),
            rounds_optimism=rounds_optimism(self._fits),
            shortfall=priced.shortfall,
            nearest=[value if np.isfinite(value) else None for value in priced.nearest],
        )
        if decider.rule is not None and self._mode != "sample":
            for position, name in problem.threshold_names.items():
                self._suggester.record(name, float(decider.rule.thresholds[position]))
        if problem.thresholding.bounds and hasattr(trial, "set_constraint"):  # Optuna 4 asks the sampler.
            trial.set_constraint("shortfall", outcome.shortfall)
        self._record_measures(sample, decisions)
        records.write(trial, records.PREDICTIONS, records.pack_margins(margins[problem.stored_positions]))
        records.write(trial, records.DECISIONS, records.pack_decisions(decisions[problem.stored_positions]))
        records.write(trial, records.OUTCOME, outcome.to_json())
        self._keep(outcome, self._fits)
        return outcome.cv_cost

    def _record_measures(self, sample: Sample, decisions: Ints) -> None:
        matrix = self.problem.data.matrix
        confusion = confusion_table(sample.y, decisions, sample.weights, sample.costs.shape[-2:])
        for name, values in measures(confusion, right_actions(matrix, sample.costs)).items():
            pairs = zip(matrix.classes if name == "recall" else matrix.actions, values.tolist(), strict=True)
            self.trial.set_user_attr(name, {str(label): None if np.isnan(value) else value for label, value in pairs})


def projected_cost(trial: optuna.Trial, step: int) -> float:
    """What a pruned trial would have cost on all the folds, or NaN if no complete trial was ahead of it at `step`.

    Its own cost so far would not compare, since folds differ. So this is the cost of the complete trials that were
    ahead, plus how far it was behind them.
    """
    trials = trial.study.get_trials(deepcopy=False)
    own = trials[trial.number].intermediate_values[step]
    costs = [
        outcome.cv_cost + behind
        for other, outcome in records.ranked(trials)
        if (behind := own - other.intermediate_values.get(step, np.inf)) >= 0 and not outcome.shortfall
    ]
    return float(np.mean(costs)) if costs else np.nan


def rounds_optimism(fits: Sequence[FoldFit]) -> float:
    """How much higher the log loss would be, as a share, had each fold taken its rounds from the others."""
    if len(fits) < 2 or not fits[0].losses:
        return 0.0
    borrowed = 0.0
    for fit in fits:
        rounds = np.median([other.rounds for other in fits if other is not fit])
        borrowed += float(np.interp(rounds, list(fit.losses), list(fit.losses.values())))
    return borrowed / max(sum(fit.losses[fit.rounds] for fit in fits), 1e-12) - 1 if borrowed else 0.0
