"""Everything that a fitted model consists of, and how it decides. `CostModel` is its public face."""

import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import Label, label_array, listed
from costopt._base.tables import Table, as_records, column_of, is_partitioned, respelt_names
from costopt._base.wording import Advice
from costopt.data.features.few_rows import FewRows
from costopt.data.row_hashes import TrainingHashes
from costopt.data.schema.schema import Schema
from costopt.decisions.constraints.kinds import Constraint
from costopt.decisions.costs.matrix import CostMatrix, array_of, cost_array, cost_columns
from costopt.decisions.description import Description, describe_rule
from costopt.decisions.rule import NO_CONTEXT, Context, Decider, Rule, classes_by_mistake_cost, expected_costs
from costopt.decisions.sample import Sample
from costopt.model.class_averages import ClassAverages
from costopt.model.members.ensemble import Ensemble, NoImportances
from costopt.model.profile import Profile, blank_columns
from costopt.model.recipe import Recipe
from costopt.model.row_context import RowContext

# A column matters if it has this share of the importance of the most used one. The share is a judgement.
_MATTERS = 0.15
# A column that was blank in this share of training may well be blank in a small batch: in ten rows, one time in three.
_MOSTLY_BLANK = 0.9


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each row's probabilities and cost matrix, and the position of its action."""

    matrix: CostMatrix
    index: pd.Index | None
    proba: Floats
    costs: Floats
    decisions: Ints
    schema: Schema
    context: Context = NO_CONTEXT

    @property
    def actions(self) -> NDArray[Any]:
        """Each row's action, by its label."""
        return label_array(self.matrix.actions)[self.decisions]

    def labelled(self, y: Any, sample_weight: Any = None, groups: Any = None) -> tuple[Sample, Ints, Ints]:
        """Join the true labels `y` to the rows whose weight is not zero.

        It gives those rows as a sample, their decisions, and their positions among all the rows.
        """
        weights = self.schema.amounts(sample_weight)
        sample, counted = Sample.checked(y, self.matrix.classes, self.proba, self.costs, weights, groups, self.context)
        return sample, self.decisions[counted], counted

    def expected_costs(self) -> pd.DataFrame:
        """What each action is expected to cost on each row."""
        return pd.DataFrame(expected_costs(self.proba, self.costs), self.index, list(self.matrix.actions))

    def to_frame(self, with_costs: bool = False) -> pd.DataFrame:
        """The decisions and the probabilities as one table, which is what serving and the command line give."""
        table = pd.DataFrame(self.proba, self.index, [f"probability_{label}" for label in self.matrix.classes])
        table.insert(0, "decision", self.actions)
        if not with_costs:
            return table
        return pd.concat([table, self.expected_costs().add_prefix("expected_cost_")], axis=1)


class _FewScored(NamedTuple):
    """The margins of a few rows that were read cell by cell, and their cost columns."""

    margins: Floats
    amounts: dict[Any, Floats]


@dataclass(frozen=True, eq=False)
class ModelParts:
    """A fitted model. The `ensemble` scores a row, and the `decider` turns its scores and its costs into an action.

    The other parts are what it remembers of its training, so that it can be changed, watched and renewed.
    """

    costs: CostMatrix
    constraints: tuple[Constraint, ...]
    ensemble: Ensemble
    decider: Decider
    averages: ClassAverages
    target: str | None
    rule_kind: str = "expected_cost"  # Kept apart from the rule, since a model that has none may be given thresholds.
    params: dict[str, Any] | None = None
    training_rows: TrainingHashes | None = None
    blended_params: tuple[dict[str, Any], ...] = ()  # The settings of the trials that are blended with the winner.
    profile: Profile | None = None
    row_context: RowContext = RowContext()
    recipe: Recipe | None = None

    @property
    def schema(self) -> Schema:
        return self.ensemble.schema

    @property
    def schema_table(self) -> pd.DataFrame:
        """The kind of each training column, and a note on how it is read."""
        table = self.schema.to_frame(self.costs.columns)
        for segments in self.row_context.segments.values():
            if table.kind[segments.column] != "unused":
                continue
            if segments.stand_in is None:
                table.loc[segments.column, "note"] = "read for the limits only"
            else:
                table.loc[segments.column, "note"] = "a group, never read to decide"
        return table

    @property
    def rule(self) -> Rule | None:
        """Its rule, or None if it takes the highest score."""
        return self.decider.rule

    @property
    def unpriced_rule(self) -> Rule:
        """Its rule without the constraints' prices. A model with no rule gives the one that its costs alone imply."""
        rule = self.rule
        if rule is None:
            # If the right action gains a class's scale and the others gain nothing, the worst regret is that scale.
            costs_of_this_scale = np.diag(-self.averages.scale(self.costs))
            rule = Rule.theoretical(self.rule_kind, costs_of_this_scale)
        if rule.is_priced:
            return rule.rescaled(self.averages.scale(self.costs))
        return rule

    @property
    def needed(self) -> list[str]:
        """The columns that new rows must have."""
        return list(dict.fromkeys([*self.schema.required, *map(str, self.costs.columns), *self.row_context.required]))

    @property
    def thresholds(self) -> dict[Label, float] | None:
        """Each class's threshold, or None if it has no rule."""
        if self.rule is None:
            return None
        return dict(zip(self.costs.classes, self.rule.thresholds.tolist(), strict=True))

    def option(self, name: str) -> Any:
        """An option of the search that made it, or None if it does not record that."""
        return self.recipe.option(name) if self.recipe else None

    def column_for(self, role: str, names: Collection[str]) -> str | None:
        """The column that held its "weights" or its "groups" in training, if that is among these names.

        If the model cannot be sure that the name was that column's, it warns and gives None.
        """
        if self.recipe is None:
            return None
        recorded = getattr(self.recipe.inherited, role)
        if not recorded:
            return None
        if recorded in names:
            matching = [recorded]
        else:
            matching = list(respelt_names(list(names), [recorded]))
        if not matching:
            return None
        if role in self.recipe.inherited.unsure:
            argument = "sample_weight" if role == "weights" else role
            option = Advice(argument, f"--{role}")
            doubt = f"The model was fitted with {role} under the name {recorded!r}. "
            warnings.warn(doubt + "If that column holds them, pass it as " + option + ".", stacklevel=2)
            return None
        return matching[0]

    def weights_and_groups(self, X: Any, sample_weight: Any, groups: Any) -> tuple[Any, Any]:
        """The weights and groups that are given, or else those in the columns of X that held them in training."""
        records = as_records(X)
        table = pd.DataFrame(records) if records else X
        if sample_weight is None:
            sample_weight = self._values_for("weights", table)
        if groups is None:
            groups = self._values_for("groups", table)
        return sample_weight, groups

    def _values_for(self, role: str, table: Any) -> Any:
        """The cells of the column that held its "weights" or its "groups", or None if the table has no such column."""
        name = self.column_for(role, [str(name) for name in getattr(table, "columns", ())])
        if name is None:
            return None
        return table[name] if is_partitioned(table) else column_of(table, name)

    @property
    def baselines(self) -> tuple[int, int]:
        """The cheapest action to give every row, and the cheapest such action that keeps the constraints."""
        return self.averages.baselines(self.costs, self.constraints)

    def decide(self, X: Any) -> Prediction:
        """Take new rows through the schema, the members, the calibration and the rule."""
        few = None
        if not self.row_context.segments:
            few = self._score_few(X, self._reader_with_costs)
        if few is not None:
            costs = array_of(self.costs, few.amounts)
            margins = few.margins
            context = NO_CONTEXT
        else:
            table = self.schema.inputs.align(X)
            costs = cost_array(self.costs, self.schema.for_costs(table, self.costs.columns))
            margins = self.ensemble.margins(table)
            context = self.row_context.of(self.schema, table)
        proba = self.decider.calibration.proba(margins)
        decisions = self.decider.decide(margins, proba, costs, context)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return Prediction(self.costs, index, proba, costs, decisions, self.schema, context)

    def proba(self, X: Any) -> Floats:
        """Each row's calibrated probabilities. Unlike `decide`, it needs no cost column."""
        few = self._score_few(X, FewRows(self.schema))
        if few is not None:
            return self.decider.calibration.proba(few.margins)
        return self.decider.calibration.proba(self.ensemble.margins(self.schema.inputs.align(X)))

    def _score_few(self, X: Any, reader: FewRows) -> _FewScored | None:
        """Score X by the quick way for a few rows, or give None if it must be read as a table."""
        if self.ensemble.has_preprocessor:
            return None
        features_and_amounts = reader.read(X)
        if features_and_amounts is None:
            return None
        reading, amounts = features_and_amounts
        return _FewScored(self.ensemble.margins_of_few(reading), amounts)

    @cached_property
    def _reader_with_costs(self) -> FewRows:
        return FewRows(self.schema, self.costs.columns)

    @cached_property
    def reliance(self) -> dict[str, float]:
        """Each feature's importance. They count as equal where the model does not tell, as behind a preprocessor."""
        with suppress(NoImportances):
            importances = self.ensemble.importances()
            if set(self.schema.required) <= set(importances):
                return importances
        return dict.fromkeys(self.schema.by_name, 1 / len(self.schema.columns))

    def missed_columns(self, table: Table) -> list[str]:
        """The features that matter, were mostly filled in training, and are blank in every row of this table."""
        blank = list(blank_columns(self.schema, table))
        if not blank:
            return []
        least_importance = _MATTERS * max(self.reliance.values())
        important = [name for name in blank if self.reliance[name] >= least_importance]
        if self.profile is None:
            return important
        spreads = {spread.name: spread for spread in self.profile.spreads}
        return [name for name in important if name not in spreads or spreads[name].blank_share < _MOSTLY_BLANK]

    def with_schema(self, schema: Schema) -> "ModelParts":
        """The same model, reading its rows by this schema."""
        return replace(self, ensemble=replace(self.ensemble, schema=schema))

    def seen_among(self, X: Any, rows: Ints, name: str = "the model") -> list[str]:
        """A list of one warning if these `rows` of X seem to include training rows, and otherwise an empty list.

        The warning calls the model by this `name`.
        """
        if self.training_rows is None:
            return []
        n_seen = self.training_rows.matches(self.schema, X)[rows].sum()
        return self.training_rows.caution(n_seen, len(rows), name)

    def cost_columns(self, X: Any, costs: CostMatrix) -> dict[Any, Floats]:
        """The columns of X that these costs read, as the model reads them."""
        table = self.schema.inputs.align(X)
        return cost_columns(costs, self.schema.for_costs(table, costs.columns))

    def describe_rule(self) -> Description:
        """Its rule in a form that a person can read."""
        return describe_rule(self.decider, self.costs, self.class_position(), self.constraints)

    def class_position(self, label: Any = None) -> int:
        """The position of this class, or by default that of the class whose mistakes cost most."""
        if label is None:
            return int(classes_by_mistake_cost(self.averages.scale(self.costs), self.averages.shares)[0])
        if label not in self.costs.classes:
            raise ValueError(f"toward must be one of the classes {listed(self.costs.classes)}, not {label!r}.")
        return self.costs.classes.index(label)

    def __model_parts__(self) -> "ModelParts":
        """The model itself. Searches and results have this method too, so either can be given in place of a model."""
        return self
