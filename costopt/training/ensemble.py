"""The boosters of a fitted model, and their combined margins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xgboost as xgb

from costopt.data.encoding import Values
from costopt.data.preprocessing import Features
from costopt.data.schema import Schema
from costopt.decisions.arrays import Floats
from costopt.decisions.tables import Table
from costopt.training.boosting import by_class


@dataclass(frozen=True, eq=False)
class Member:
    booster: xgb.Booster
    features: Features
    weight: float


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The weighted sum of the members' margins, plus `offset`, which divides the class weights out."""

    schema: Schema
    members: Sequence[Member]
    offset: Floats

    def matrices(self, table: Table) -> list[Values]:
        selected = self.schema.select(table)
        distinct = dict.fromkeys(member.features for member in self.members)
        encoded = {features: features.transform(selected, self.schema) for features in distinct}
        return [encoded[member.features] for member in self.members]

    def margins(self, table: Table) -> Floats:
        matrices = self.matrices(table)
        if table.shape[0] == 0:
            return np.empty((0, len(self.offset)))
        total = sum(
            member.weight * member.booster.inplace_predict(values, predict_type="margin").astype(float)
            for member, values in zip(self.members, matrices, strict=True)
        )
        return by_class(np.asarray(total)) + self.offset

    def importances(self) -> dict[str, float]:
        """Each feature's share of the total gain of all splits."""
        gains = {name: 0.0 for member in self.members for name in member.features.encoder.sources}
        for member in self.members:
            for key, gain in member.booster.get_score(importance_type="total_gain").items():
                gains[member.features.encoder.sources[int(key[1:])]] += member.weight * float(np.sum(gain))
        total = sum(gains.values()) or 1.0
        return {name: gain / total for name, gain in gains.items()}
