"""A validation scheme is the only source of splits. It also judges the held-out rows, and says what they foretell.

This one is for shuffled folds and the user's own. `forward.py` has the one for rows in time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from costopt._base.arrays import Floats, Ints, Mask, mean
from costopt._base.tables import take_rows
from costopt.data.dataset import Dataset
from costopt.data.schema.schema import amounts_in
from costopt.decisions.calibration import Calibration, calibrated_mix, fit_calibration
from costopt.decisions.constraints.prices import PricedRule
from costopt.decisions.costs.matrix import cost_columns
from costopt.decisions.intervals import WIDENING, Estimate, cost_interval
from costopt.decisions.modes import ThresholdMode
from costopt.decisions.periods import Periods
from costopt.decisions.rule import METACOST, Decider, Rule, row_costs
from costopt.decisions.sample import Sample
from costopt.model.parts import ModelParts
from costopt.model.row_context import RowContext
from costopt.validation.limits import solve_on_final_scores, weights_by_training_size
from costopt.validation.settings import Settings, from_settings
from costopt.validation.splits import Split, purged

# These two keep a trial's record under 300 kB. Stored studies depend on both.
_MOST_STORED_ROWS = 10_000
_MOST_STORED_MARGINS = 100_000
_MOST_ROWS_FOR_MIX = 50_000  # A share of 1% is then known to a twentieth of itself.
_N_INNER_PARTS = 5  # As many as a study has folds by default.
_NEARLY_CONSTANT = 0.9  # Fold models that give one action less often than this cannot stand for a constant model.
_MOST_EXCEPTIONS = 1_000  # So many of the other rows nearly always show that the final model is not constant.
_FEWEST_FOLDS_TO_CHOOSE_AGAIN = 3  # With two, the choice would be made again on only half of the rows.
_MOST_FOLDS_TO_CHOOSE_AGAIN = 10  # The whole choice is made again for each, which takes time.
# This share and `_NEARLY_CONSTANT` are judgements.
_ONE_ASIDE_IN = 7  # A booster that may not stop on the held-out rows stops on one training unit in so many.


class FittedRule(NamedTuple):
    """A calibration and a rule that were fitted on held-out rows.

    `decider` is for new rows. `sample` and `decisions` are the held-out rows as the scheme decided them.
    """

    decider: Decider
    priced: PricedRule
    sample: Sample
    decisions: Ints

    @property
    def cost(self) -> float:
        return mean(row_costs(self.sample.costs, self.sample.y, self.decisions), self.sample.weights)


class Choice(Protocol):
    """How a study chose its model. `decisions` are the chosen blend's on the stored rows."""

    @property
    def decisions(self) -> Ints: ...

    @property
    def fold_costs(self) -> Floats:
        """Each trial's cost on each fold, with the winner first."""

    def again(self, is_seen: Mask) -> tuple[Floats, Settings]:
        """Choose a winner and a blend again, from only the stored rows that `is_seen` marks.

        It gives that blend's margins on every stored row, seen or not, and its winner's settings.
        """


@dataclass(frozen=True, eq=False)
class Validation:
    """A study's rows and their folds. Out-of-fold predictions are always in the order of `held`."""

    data: Dataset
    splits: Sequence[Split]
    thresholding: ThresholdMode
    row_context: RowContext = field(default=RowContext(), kw_only=True)

    is_narrowed: bool = field(default=False, kw_only=True)  # Whether only some of the shuffled folds are run.

    look_fold = 0  # The fold on which a trial gets its first look.
    folds_are_alike = True  # Whether one fold of a large table ranks the trials nearly as all the folds do.

    # The held-out rows

    @cached_property
    def held(self) -> Ints:
        """The held-out rows, fold by fold."""
        return np.concatenate([split.held for split in self.splits])

    @cached_property
    def fold_of_held(self) -> Ints:
        """The number of the fold in which each of the `held` rows is held out."""
        return np.repeat(np.arange(len(self.splits)), [len(split.held) for split in self.splits])

    @cached_property
    def held_rows(self) -> Sample:
        """The held-out rows' classes, costs, weights and groups, with no probabilities yet."""
        return self.data.sample(self.held, np.empty((len(self.held), 0)))

    @cached_property
    def holds_out_every_row(self) -> bool:
        return bool(np.bincount(self.held, minlength=len(self.data.y)).all())

    @cached_property
    def stored_positions(self) -> Ints:
        """The positions, among `held`, of the predictions that are stored with each trial.

        They are picked by a hash and not by a random generator, so that every release picks the same.
        """
        most = min(_MOST_STORED_ROWS, _MOST_STORED_MARGINS // len(self.data.matrix.classes))
        # This is Fibonacci hashing: the factor is 2⁶⁴ over the golden ratio, so the picks are evenly spread.
        scrambled = np.arange(len(self.held), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return np.sort(np.argsort(scrambled)[:most])

    @property
    def cost_columns(self) -> dict[Any, Floats]:
        """The held-out rows' values of each column that the costs read."""
        columns = cost_columns(self.data.matrix, amounts_in(self.data.table, self.data.amounts))
        return {name: values[self.held] for name, values in columns.items()}

    def sample(self, proba: Floats, at: Any = slice(None)) -> Sample:
        """The held-out rows at these positions, with these probabilities."""
        return replace(self.held_rows.rows(at), proba=proba)

    def calibrated(self, margins: Floats, at: Any = slice(None)) -> tuple[Calibration, Sample]:
        """The calibration that fits these held-out rows best, and the rows with its probabilities."""
        rows = self.held_rows.rows(at)
        calibration = fit_calibration(margins, rows.y, rows.weights)
        return calibration, replace(rows, proba=calibration.proba(margins))

    # Splits within a fold's training rows. They give positions among those `rows`.

    def inner_splits(self, rows: Ints, seed: int) -> list[Split]:
        """Split these rows for what is learnt from labels before the trees are. Each row is held out once."""
        parts = self._parts_of(rows, seed)
        splits = [Split(np.flatnonzero(parts != part), np.flatnonzero(parts == part)) for part in np.unique(parts)]
        return [purged(split, self.data.units.rows(rows).outcomes) for split in splits]

    def bags(self, rows: Ints, n_bags: int, seed: int) -> list[Ints]:
        """How often each row is drawn into each bootstrap sample. Groups are drawn whole."""
        units = self._numbered_units(rows)
        n_units = int(units.max()) + 1
        random = np.random.default_rng(seed)
        bags: list[Ints] = []
        for _ in range(n_bags):
            drawn_units = random.integers(n_units, size=n_units)
            bags.append(np.bincount(drawn_units, minlength=n_units)[units])
        return bags

    def set_aside(self, rows: Ints) -> Mask:
        """Mark about a seventh of these rows' units, to stop a training that may not look at the held-out rows."""
        return self._numbered_units(rows) % _ONE_ASIDE_IN == _ONE_ASIDE_IN - 1

    def some_units(self, rows: Ints, share: float) -> Ints:
        """The rows of about this share of the units, and of at least one."""
        units = self._numbered_units(rows)
        n_units = int(units.max()) + 1
        places_in_draw = np.random.default_rng(0).permutation(n_units)
        return np.flatnonzero(places_in_draw[units] < share * n_units)

    def _numbered_units(self, rows: Ints) -> Ints:
        """Each of these rows' unit, numbered from 0."""
        if self.data.groups is not None:
            return np.unique(self.data.groups[rows], return_inverse=True)[1]
        return np.unique(rows, return_inverse=True)[1]

    def _parts_of(self, rows: Ints, seed: int) -> Ints:
        """Deal these rows' units at random into a few parts, and give each row's part."""
        units = self._numbered_units(rows)
        return np.random.default_rng(seed).permutation(units.max() + 1)[units] % _N_INNER_PARTS

    # Time, of which shuffled folds know nothing

    @property
    def time_name(self) -> str | None:
        """The column that says when each row happened."""
        return None

    def age_weights(self, rows: Ints, half_life: float | None) -> Floats:
        """How much each of these training rows still counts."""
        return np.ones(len(rows))

    def periods(self, judged: FittedRule) -> Periods | None:
        """Each period's cost, where the folds are periods."""
        return None

    # Judging

    def judge(self, margins: Floats, settings: Settings) -> FittedRule:
        """Fit a calibration and thresholds on all the held-out rows, and decide those rows by them."""
        return self._judge_apart(margins, settings, slice(None), margins, slice(None))

    def judge_fold(self, margins: Sequence[Floats], settings: Settings, is_look: bool) -> FittedRule:
        """Calibrate and decide one fold's held-out rows, for the pruner.

        `margins` has an array for each fold so far, and the last is judged. For a look it has only the look's. Here
        a look is judged as the first fold is, so only `Forward` reads `is_look`.
        """
        in_fold = self.fold_of_held == len(margins) - 1
        thresholding = self.thresholding
        if len(self.splits) > 1:
            # One fold has too few rows to keep a limit with a `confidence`, or in each segment, so those are eased.
            thresholding = thresholding.roughly()
        calibration, sample = self.calibrated(margins[-1], in_fold)
        # "theoretical" solves no thresholds, for which a fold has too few rows. It does solve the limits' prices, since
        # without them the cost would be that of another problem.
        priced = thresholding.solve(sample, "theoretical", self.start_for(settings))
        return self._decided(calibration, priced, settings, margins[-1], in_fold)

    def judge_final(
        self, margins: Floats, final_scores: Callable[[], Floats], settings: Settings, rivals: Sequence[Sample]
    ) -> FittedRule:
        """Fit the final model's calibration and rule, and decide the held-out rows by them.

        Without constraints this is `judge`. A limit must hold for the final model, whose scores may be bolder or milder
        than the fold models' `margins`. So with constraints, both are fitted on `final_scores()`: a guess at the
        margins that the final model would give these rows, had it never seen them. `rivals` are the out-of-fold rows
        of the trials that the winner was chosen from.
        """
        if not self.thresholding.bounds:
            return self.judge(margins, settings)
        calibration, sample = self.calibrated(final_scores())
        thresholding = replace(self.thresholding, start=self.start_for(settings))
        weights = weights_by_training_size(sample, self.splits)  # A fold that trained on few rows counts for less.
        rule = solve_on_final_scores(sample, weights, thresholding, self.mode_for(settings), rivals)
        priced = PricedRule(rule, shortfall=0.0, nearest=())  # The step above raises unless the limits are met.
        return self._decided(calibration, priced, settings, margins, sample=sample)

    def mode_for(self, settings: Settings) -> str:
        """How a trial with these settings comes by its thresholds.

        With "solve" they are searched for on the held-out rows. With "sample", "theoretical" or "fixed", those of
        `start_for` stand. With "argmax" there are none, and the highest margin wins.
        """
        if from_settings(settings, self.data) is not None:
            return "sample"
        return self.thresholding.mode_for(settings["strategy"] == METACOST)

    def start_for(self, settings: Settings) -> Rule:
        """The rule that such a trial begins with, before any thresholds or prices are solved."""
        thresholds = from_settings(settings, self.data)
        if thresholds is None:
            return self.thresholding.start
        return self.thresholding.start.with_thresholds(thresholds)

    def _judge_apart(
        self, fitting_margins: Floats, settings: Settings, fitting_at: Any, margins: Floats, at: Any
    ) -> FittedRule:
        """Fit a calibration and a rule on the held-out rows `fitting_at`, and decide the held-out rows `at` by them."""
        calibration, sample = self.calibrated(fitting_margins, fitting_at)
        priced = self.thresholding.solve(sample, self.mode_for(settings), self.start_for(settings))
        return self._decided(calibration, priced, settings, margins, at)

    def _decided(
        self,
        calibration: Calibration,
        priced: PricedRule,
        settings: Settings,
        margins: Floats,
        at: Any = slice(None),
        sample: Sample | None = None,
    ) -> FittedRule:
        """Decide the held-out rows at the positions `at`, which have these margins.

        Their probabilities are the calibrated margins, unless `sample` gives the rows with others. In the mode
        "argmax" the rule is not used, and the class with the highest score is decided.
        """
        if sample is None:
            sample = self.sample(calibration.proba(margins), at)
        rule = None
        if self.mode_for(settings) != "argmax":
            rule = priced.rule
        strategy = settings["strategy"]
        decider = Decider(strategy, calibration, rule, learnt_costs=strategy == METACOST)
        decisions = decider.decide(margins, sample.proba, sample.costs, sample.context)
        return FittedRule(decider, priced, sample, decisions)

    # What the held-out rows say of the final model

    def class_mix(self, model: ModelParts) -> Floats:
        """The shares of the classes that the model's probabilities stand for.

        They are those of training, unless the folds never hold some rows out, as a TimeSeriesSplit does. The
        calibration has then seen another mix, which is estimated from the last fold's held-out rows.
        """
        if self.holds_out_every_row or self.is_narrowed:
            return model.averages.shares
        latest = self.splits[-1].held
        step = len(latest) // _MOST_ROWS_FOR_MIX + 1
        rows = self.data.rows(latest[::step])
        return calibrated_mix(model.decide(rows.table).proba, rows.y, rows.weights, model.averages.shares)

    def decisions_for(self, model: ModelParts, decisions: Ints) -> Ints:
        """Give the held-out decisions from which the final model's cost is estimated.

        They are `decisions`, unless that model gives every row one action. The fold models' few exceptions then say
        nothing about it, and every row gets that action.
        """
        usual = int(np.bincount(decisions).argmax())
        if np.mean(decisions == usual) < _NEARLY_CONSTANT:
            return decisions
        exceptions = self.held[decisions != usual][:_MOST_EXCEPTIONS]
        # The exceptions are asked first, since they are few and the likeliest to get another action.
        for rows in (exceptions, np.arange(len(self.data.y))):
            if len(rows) and (model.decide(take_rows(self.data.table, rows)).decisions != usual).any():
                return decisions
        return np.full_like(decisions, usual)

    def luck(self, choice: Choice) -> float:
        """Measure how much the chosen model's held-out cost flatters it, as a cost per row.

        The trial, the blend, the calibration and the thresholds are all chosen again without each fold, and charged on
        that fold.
        """
        positions = self.stored_positions
        decisions = choice.decisions.copy()
        for is_charged in self._stored_parts():
            margins, settings = choice.again(~is_charged)
            judged = self._judge_apart(
                margins[~is_charged], settings, positions[~is_charged], margins[is_charged], positions[is_charged]
            )
            decisions[is_charged] = judged.decisions
        rows = self.held_rows.rows(positions)
        extra = row_costs(rows.costs, rows.y, decisions) - row_costs(rows.costs, rows.y, choice.decisions)
        # Choices that were made on more rows than are stored fitted less noise.
        return mean(extra, rows.weights) * float(np.sqrt(len(positions) / len(self.held)))

    def _stored_parts(self) -> Iterator[Mask]:
        """Yield a mask over the stored rows for each fold.

        If the folds overlap, or are too few or too many, random fifths of the units take their place.
        """
        parts = self.fold_of_held[self.stored_positions]
        is_partition = len(np.unique(self.held)) == len(self.held)
        has_usual_folds = _FEWEST_FOLDS_TO_CHOOSE_AGAIN <= len(self.splits) <= _MOST_FOLDS_TO_CHOOSE_AGAIN
        if not is_partition or not has_usual_folds:
            parts = self._parts_of(self.held[self.stored_positions], 0)
        for part in np.unique(parts):
            if (parts != part).any():
                yield parts == part

    def estimate(self, judged: FittedRule, luck: float, gain: float) -> Estimate:
        """The cost per row to expect on new rows, with its interval.

        It is unavoidable + (held-out cost + luck − unavoidable) / (1 + gain). The unavoidable cost is that of the best
        action for every row. `gain` is how much more a fold's model wastes above that than the final model, which has
        more rows: 0.1 is a tenth more. The interval is the held-out cost's, moved with it and made a little wider.
        """
        sample = judged.sample
        decisions = judged.decisions
        measured = cost_interval(sample, decisions)
        unavoidable = mean(sample.unavoidable, sample.weights)
        avoidable = max(measured.value + luck - unavoidable, 0.0)
        corrected = unavoidable + avoidable / (1 + gain)

        # Giving every row the commonest action fits no noise, and needs no correction. So the correction is at most
        # `reach`, the mean size of the difference between a row's cost and its cost under that action.
        constant = np.full_like(decisions, np.bincount(decisions).argmax())
        differences = row_costs(sample.costs, sample.y, decisions) - row_costs(sample.costs, sample.y, constant)
        reach = mean(np.abs(differences), sample.weights)
        value = float(np.clip(corrected, measured.value - reach, measured.value + reach))

        low = value - WIDENING * (measured.value - measured.low)
        high = value + WIDENING * (measured.high - measured.value)
        return Estimate(value, max(low, float(sample.unavoidable.min())), high)
