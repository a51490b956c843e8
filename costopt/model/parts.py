"""Everything that a fitted model consists of, and how it decides. `CostModel` is its public face."""

import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from costopt._base.arrays import Floats, Ints
from costopt._base.labels import Label, label_array, listed
from costopt._base.tables import Table, as_records, column_of, is_partitioned, respelt_names
from costopt._base.wording import Advice
from costopt.data.features.few_rows import FewRows
from costopt.data.row_hashes import TrainingRows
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

_MATTERS = 0.15  # Of the importance of the most used column.
_MOSTLY_BLANK = 0.9  # Such a column can be blank in a hundred rows by chance.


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
        return label_array(self.matrix.actions)[self.decisions]

    def labelled(self, y: Any, sample_weight: Any = None, groups: Any = None) -> tuple[Sample, Ints, Ints]:
        """The rows whose weight is not zero: as a sample, their decisions, and their positions."""
        weights = self.schema.amounts(sample_weight)
        sample, counted = Sample.checked(y, self.matrix.classes, self.proba, self.costs, weights, groups, self.context)
        return sample, self.decisions[counted], counted

    def expected_costs(self) -> pd.DataFrame:
        return pd.DataFrame(expected_costs(self.proba, self.costs), self.index, list(self.matrix.actions))

    def to_frame(self, with_costs: bool = False) -> pd.DataFrame:
        """What serving and the command line give."""
        table = pd.DataFrame(self.proba, self.index, [f"probability_{label}" for label in self.matrix.classes])
        table.insert(0, "decision", self.actions)
        return pd.concat([table, self.expected_costs().add_prefix("expected_cost_")], axis=1) if with_costs else table


@dataclass(frozen=True, eq=False)
class ModelParts:
    costs: CostMatrix
    constraints: tuple[Constraint, ...]
    ensemble: Ensemble
    decider: Decider
    averages: ClassAverages
    target: str | None
    rule_kind: str = "expected_cost"  # Kept apart from the rule, since a model that has none may be given thresholds.
    params: dict[str, Any] | None = None
    training_rows: TrainingRows | None = None
    blended_params: tuple[dict[str, Any], ...] = ()  # The settings of the trials that are blended with the winner.
    profile: Profile | None = None
    row_context: RowContext = RowContext()
    recipe: Recipe | None = None

    @property
    def schema(self) -> Schema:
        return self.ensemble.schema

    @property
    def schema_table(self) -> pd.DataFrame:
        table = self.schema.to_frame(self.costs.columns)
        for one in self.row_context.segments.values():
            if table.kind[one.column] == "unused":
                table.loc[one.column, "note"] = (
                    "read for the limits only" if one.stand_in is None else "a group, never read to decide"
                )
        return table

    @property
    def rule(self) -> Rule | None:
        return self.decider.rule

    @property
    def unpriced_rule(self) -> Rule:
        """Its rule without the constraints' prices, or else the theoretical one."""
        rule = self.rule or Rule.theoretical(self.rule_kind, np.diag(-self.averages.scale(self.costs)))
        return rule.rescaled(self.averages.scale(self.costs)) if rule.is_priced else rule

    @property
    def needed(self) -> list[str]:
        """The columns that new rows must have."""
        return list(dict.fromkeys([*self.schema.required, *map(str, self.costs.columns), *self.row_context.required]))

    @property
    def thresholds(self) -> dict[Label, float] | None:
        return None if self.rule is None else dict(zip(self.costs.classes, self.rule.thresholds.tolist(), strict=True))

    def option(self, name: str) -> Any:
        """An option of the search that made it, or None if it does not record that."""
        return self.recipe.option(name) if self.recipe else None

    def column_for(self, role: str, names: Collection[str]) -> str | None:
        """The column that held its "weights" or its "groups" in training, if that is among these names."""
        recorded = getattr(self.recipe.inherited, role) if self.recipe else None
        if self.recipe is None or not recorded:
            return None
        matching = [recorded] if recorded in names else list(respelt_names(list(names), [recorded]))
        if not matching:
            return None
        if role in self.recipe.inherited.unsure:
            option = Advice("sample_weight" if role == "weights" else role, f"--{role}")
            doubt = (
                f"The model was fitted with {role} under the name {recorded!r}. If that column holds them, pass it as "
            )
            warnings.warn(doubt + option + ".", stacklevel=2)
            return None
        return matching[0]

    def weights_and_groups(self, X: Any, sample_weight: Any, groups: Any) -> tuple[Any, Any]:
        """Those that are given, or else those in the columns of X that held them in training."""
        records = as_records(X)
        if records:
            X = pd.DataFrame(records)
        names = [str(name) for name in getattr(X, "columns", ())]
        given = {"weights": sample_weight, "groups": groups}
        for role in given:
            name = self.column_for(role, names) if given[role] is None else None
            if name is not None:
                given[role] = X[name] if is_partitioned(X) else column_of(X, name)
        return given["weights"], given["groups"]

    @property
    def baselines(self) -> tuple[int, int]:
        return self.averages.baselines(self.costs, self.constraints)

    def decide(self, X: Any) -> Prediction:
        if not self.row_context.segments and (few := self._few_rows(X, self._with_costs)):
            margins, costs, context = few[0], array_of(self.costs, few[1]), NO_CONTEXT
        else:
            table = self.schema.inputs.align(X)
            costs = cost_array(self.costs, self.schema.for_costs(table, self.costs.columns))
            margins, context = self.ensemble.margins(table), self.row_context.of(self.schema, table)
        proba, index = self.decider.calibration.proba(margins), X.index if isinstance(X, pd.DataFrame) else None
        decisions = self.decider.decide(margins, proba, costs, context)
        return Prediction(self.costs, index, proba, costs, decisions, self.schema, context)

    def proba(self, X: Any) -> Floats:
        """Unlike `decide`, it needs no cost column."""
        few = self._few_rows(X, FewRows(self.schema))
        return self.decider.calibration.proba(few[0] if few else self.ensemble.margins(self.schema.inputs.align(X)))

    def _few_rows(self, X: Any, reader: FewRows) -> tuple[Floats, dict[Any, Floats]] | None:
        """The margins and the cost columns, if X can be read cell by cell."""
        found = None if self.ensemble.has_preprocessor else reader.read(X)
        return found and (self.ensemble.margins_of_few(found[0]), found[1])

    @cached_property
    def _with_costs(self) -> FewRows:
        return FewRows(self.schema, self.costs.columns)

    @cached_property
    def reliance(self) -> dict[str, float]:
        """Each feature's importance. They count as equal where the model does not tell, as behind a preprocessor."""
        with suppress(NoImportances):
            if set(self.schema.required) <= set(found := self.ensemble.importances()):
                return found
        return dict.fromkeys(self.schema.by_name, 1 / len(self.schema.columns))

    def missed_columns(self, table: Table) -> list[str]:
        """The features that matter, were mostly filled in training, and are blank in every row of this table."""
        blank = list(blank_columns(self.schema, table))
        if not blank:
            return []
        spreads = {one.name: one for one in self.profile.spreads} if self.profile else {}
        least_importance = _MATTERS * max(self.reliance.values())
        return [
            name
            for name in blank
            if self.reliance[name] >= least_importance
            if name not in spreads or spreads[name].blank_share < _MOSTLY_BLANK
        ]

    def with_schema(self, schema: Schema) -> "ModelParts":
        return replace(self, ensemble=replace(self.ensemble, schema=schema))

    def seen_among(self, X: Any, rows: Ints, name: str = "the model") -> list[str]:
        """A caution if it was trained on some of these `rows` of X."""
        known = self.training_rows
        return [] if known is None else known.caution(known.matches(self.schema, X)[rows].sum(), len(rows), name)

    def cost_columns(self, X: Any, costs: CostMatrix) -> dict[Any, Floats]:
        """Those that these costs read, as the model reads them."""
        return cost_columns(costs, self.schema.for_costs(self.schema.inputs.align(X), costs.columns))

    def describe_rule(self) -> Description:
        return describe_rule(self.decider, self.costs, self.class_position(), self.constraints)

    def class_position(self, label: Any = None) -> int:
        """By default that of the class whose mistakes cost most."""
        if label is None:
            return int(classes_by_mistake_cost(self.averages.scale(self.costs), self.averages.shares)[0])
        if label not in self.costs.classes:
            raise ValueError(f"toward must be one of the classes {listed(self.costs.classes)}, not {label!r}.")
        return self.costs.classes.index(label)

    def __model_parts__(self) -> "ModelParts":
        """Searches and results have this method too, so that either can be given where a model is wanted."""
        return self
