"""The members of a fitted model, and their combined margins."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xgboost as xgb

from costopt._base.arrays import Floats, by_class
from costopt._base.labels import listed
from costopt._base.tables import Table
from costopt.data.features.derived import Step
from costopt.data.features.encoding import Encoder, Reading, Values
from costopt.data.features.preprocessing import Features, matrices_of
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import Calibration
from costopt.model.members.base import Predictor, SavedPredictor
from costopt.model.members.merging import merged_booster, moved_booster, stacked_booster

BOOSTERS = "xgboost"  # The name of the members that are costopt's own boosters.


class NoImportances(ValueError, AttributeError):
    """No member tells how much it uses each column. It is an AttributeError too, as scikit-learn asks by `hasattr`."""


@dataclass(frozen=True, eq=False)
class BoosterPredictor(Predictor):
    """One of costopt's own XGBoost boosters."""

    booster: xgb.Booster
    title = "XGBoost"

    def margins(self, values: Values) -> Floats:
        return by_class(self.booster.inplace_predict(values, predict_type="margin"))

    def importances(self) -> dict[int, float]:
        gains = self.booster.get_score(importance_type="total_gain")
        # XGBoost calls the columns "f0", "f1" and so on.
        return {int(name.removeprefix("f")): float(np.sum(gain)) for name, gain in gains.items()}

    def saved(self) -> SavedPredictor:
        return SavedPredictor("booster-{}.ubj", bytes(self.booster.save_raw("ubj")), {})


@dataclass(frozen=True, eq=False)
class Member:
    """A predictor, the `features` that make its matrix, and its weight in the model. `name` is its key in `blend`."""

    predictor: Predictor
    features: Features
    weight: float
    name: str = BOOSTERS


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A model's members. Its margins are the weighted sum of theirs, plus `offset`.

    `offset` has a number for each class. It undoes the shift that training with class weights gives to the margins.
    """

    schema: Schema
    members: Sequence[Member]
    offset: Floats

    @property
    def boosters(self) -> list[tuple[xgb.Booster, Member]]:
        """Each of costopt's own boosters, with the member that holds it."""
        return [
            (member.predictor.booster, member)
            for member in self.members
            if isinstance(member.predictor, BoosterPredictor)
        ]

    @property
    def own_members(self) -> list[Member]:
        """The members of the learner that was searched. The rest are companions."""
        return [member for member in self.members if member.name == self.members[0].name]

    @property
    def blend(self) -> dict[str, float]:
        """The total weight of the members of each name."""
        names = dict.fromkeys(member.name for member in self.members)
        return {name: sum(member.weight for member in self.members if member.name == name) for name in names}

    @cached_property
    def has_preprocessor(self) -> bool:
        return any(member.features.preprocessor is not None for member in self.members)

    @cached_property
    def widened(self) -> "Ensemble":
        """The same model, with its boosters rewritten to read one matrix that has all their derived columns."""
        all_steps = [step for _, member in self.boosters for step in member.features.encoder.steps]
        if not all_steps:
            return self
        encoder = replace(self.schema.encoder, steps=tuple(dict.fromkeys(all_steps)))
        features = Features(encoder)
        positions = _positions_by_step(encoder)

        rewritten = {}
        for booster, member in self.boosters:
            columns = list(range(encoder.n_own))
            for step in member.features.encoder.steps:
                columns += positions[step]
            wide_booster = moved_booster(booster, columns, len(encoder.names), encoder.feature_types)
            rewritten[member] = replace(member, predictor=BoosterPredictor(wide_booster), features=features)
        members = [rewritten.get(member, member) for member in self.members]  # Companions stay as they are.
        return replace(self, members=members)

    @cached_property
    def _stacked(self) -> xgb.Booster | None:
        """One booster that gives all the members' margins, or None unless the members are several boosters."""
        if len(self.members) == 1 or len(self.boosters) < len(self.members):
            return None
        return stacked_booster([booster for booster, _ in self.widened.boosters])

    def use_cores(self, cores: int) -> None:
        """Make the boosters predict on the CPU, with so many threads."""
        for booster, _ in self.boosters:
            booster.set_param({"device": "cpu", "nthread": cores})

    def matrices(self, table: Table) -> list[Values]:
        """The matrix that each member reads of these rows."""
        by_features = matrices_of((member.features for member in self.members), table, self.schema)
        return [by_features[member.features] for member in self.members]

    def member_margins(self, table: Table) -> Iterator[Floats]:
        """Each member's margins for these rows, before its weight."""
        pairs = zip(self.members, self.matrices(table), strict=True)
        return (member.predictor.margins(values) for member, values in pairs)

    def margins(self, table: Table) -> Floats:
        """The model's margins, as rows by classes."""
        if table.shape[0] == 0:
            self.matrices(table)  # The columns are checked all the same.
            return np.empty((0, len(self.offset)))
        return self._combined(self.member_margins(table))

    def margins_of_few(self, reading: Reading) -> Floats:
        """The model's margins for a few rows that are read already.

        For so few, each call to XGBoost is most of the time, so all the boosters answer in one call if they can.
        """
        if self._stacked is None:
            return self._combined(
                member.predictor.margins(member.features.encoder.derive(reading)) for member in self.members
            )
        values = self.widened.members[0].features.encoder.derive(reading)
        side_by_side = self._stacked.inplace_predict(values, validate_features=False)
        by_member = side_by_side.reshape(len(values), len(self.members), -1).swapaxes(0, 1)
        # With two classes a booster has one margin, which is that of the second.
        n_outputs = by_member.shape[2]
        margins = np.zeros((len(self.members), len(values), len(self.offset)))
        margins[..., -n_outputs:] = by_member
        return self._combined(margins)

    def _combined(self, member_margins: Iterable[Floats]) -> Floats:
        pairs = zip(self.members, member_margins, strict=True)
        return sum(member.weight * np.asarray(margins, float) for member, margins in pairs) + self.offset

    def importances(self) -> dict[str, float]:
        """Each feature's share of the total gain of all splits, or of an estimator's own importances."""
        all_gains = [member.predictor.importances() for member in self.members]
        if all(gains is None for gains in all_gains):
            raise NoImportances("This estimator has no importances by column. Use sklearn's permutation_importance.")
        totals = {name: 0.0 for member in self.members for name in member.features.encoder.sources}
        for member, gains in zip(self.members, all_gains, strict=True):
            if gains is None:
                continue
            encoder = member.features.encoder
            # A derived column's gain is shared among the columns that it was made from.
            for column, gain in gains.items():
                for source, share in encoder.inputs[column].items():
                    totals[encoder.sources[source]] += member.weight * gain * share
        grand_total = sum(totals.values())
        if not grand_total:
            return totals
        return {name: total / grand_total for name, total in totals.items()}

    def derived(self) -> pd.DataFrame:
        """A table of the derived columns that the members other than companions use, by name, the most useful first.

        It has each one's `kind`, the `columns` that it is made from, and its `share` of those members' total gain.
        """
        rows = []
        total_gain = 0.0
        for member in self.own_members:
            gains = member.predictor.importances()
            if gains:
                total_gain += member.weight * sum(gains.values())
            rows += _derived_columns_of(member, gains)
        by_name = pd.DataFrame(rows, columns=["name", "kind", "columns", "share"]).groupby("name")
        shares = by_name.share.sum(min_count=1)
        if total_gain:
            shares = shares / total_gain
        table = by_name[["kind", "columns"]].first().assign(share=shares)
        return table.sort_values("share", ascending=False, kind="stable")


def _positions_by_step(encoder: Encoder) -> dict[Step, range]:
    """Where each step's columns stand in the encoder's matrix."""
    positions = {}
    start = encoder.n_own
    for step in encoder.steps:
        positions[step] = range(start, start + len(step.inputs))
        start = positions[step].stop
    return positions


def _derived_columns_of(member: Member, gains: dict[int, float] | None) -> list[dict[str, object]]:
    """A row for each derived column that a member uses. If it tells no `gains`, all count as used."""
    encoder = member.features.encoder
    rows: list[dict[str, object]] = []
    for step, positions in _positions_by_step(encoder).items():
        for position in positions:
            if gains and position not in gains:
                continue
            sources = list(dict.fromkeys(encoder.sources[source] for source in encoder.inputs[position]))
            gain = member.weight * gains[position] if gains else np.nan
            rows.append({"name": encoder.names[position], "kind": step.kind, "columns": sources, "share": gain})
    return rows


def calibrated_booster(ensemble: Ensemble, calibration: Calibration) -> xgb.Booster:
    """One booster whose margins are the model's calibrated ones."""
    require_exportable(ensemble)
    boosters, members = zip(*ensemble.widened.boosters, strict=True)
    weights: Floats = calibration.slope * np.array([member.weight for member in members])
    return merged_booster(boosters, weights.tolist(), calibration.slope * ensemble.offset + calibration.bias)


def require_exportable(ensemble: Ensemble) -> None:
    """Refuse a model that needs Python to score a row."""
    companions = [name for name in ensemble.blend if name != BOOSTERS]
    if not ensemble.boosters:
        reason = f"its score comes from another estimator, {ensemble.members[0].predictor.title}"
    elif companions:
        reason = f"{1 - ensemble.blend[BOOSTERS]:.0%} of its score comes from the companions {listed(companions)}"
    elif ensemble.has_preprocessor:
        reason = "its boosters read the output of a preprocessor, which is Python code"
    else:
        return
    raise ValueError(f"This model cannot be exported: {reason}. Fit without, or serve the model in Python.")
