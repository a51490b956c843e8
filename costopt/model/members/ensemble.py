"""The members of a fitted model, and their combined margins."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats, by_class
from costopt._base.labels import listed
from costopt._base.tables import Table
from costopt.data.features.encoding import Values
from costopt.data.features.preprocessing import Features
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import Calibration
from costopt.model.members.base import Predictor  # Programs with a saved predictor import it from here.
from costopt.model.members.merging import merged_booster, stacked_booster

BOOSTERS = "xgboost"


class NoImportances(ValueError, AttributeError):
    """An AttributeError too, since scikit-learn asks with `hasattr`."""


@dataclass(frozen=True, eq=False)
class BoosterPredictor(Predictor):
    booster: xgb.Booster
    title = "XGBoost"

    def margins(self, values: Values) -> Floats:
        return by_class(self.booster.inplace_predict(values, predict_type="margin"))

    def importances(self) -> dict[int, float]:
        gains = self.booster.get_score(importance_type="total_gain")
        return {int(key[1:]): float(np.sum(gain)) for key, gain in gains.items()}

    def saved(self) -> tuple[str, bytes, dict[str, Any]]:
        return "booster-{}.ubj", bytes(self.booster.save_raw("ubj")), {}


@dataclass(frozen=True, eq=False)
class Member:
    predictor: Predictor
    features: Features
    weight: float
    name: str = BOOSTERS


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The weighted sum of the members' margins, plus `offset`, which divides the class weights out."""

    schema: Schema
    members: Sequence[Member]
    offset: Floats

    @property
    def boosters(self) -> list[tuple[xgb.Booster, Member]]:
        return [(one.predictor.booster, one) for one in self.members if isinstance(one.predictor, BoosterPredictor)]

    @property
    def own_members(self) -> list[Member]:
        """Those of the learner that was searched. The rest are companions."""
        return [member for member in self.members if member.name == self.members[0].name]

    @property
    def blend(self) -> dict[str, float]:
        names = dict.fromkeys(member.name for member in self.members)
        return {name: sum(one.weight for one in self.members if one.name == name) for name in names}

    @cached_property
    def has_preprocessor(self) -> bool:
        return any(member.features.preprocessor is not None for member in self.members)

    @cached_property
    def _stacked(self) -> xgb.Booster | None:
        """The boosters in one, if there are several and nothing else."""
        is_worth_it = 1 < len(self.boosters) == len(self.members)
        return stacked_booster([booster for booster, _ in self.boosters]) if is_worth_it else None

    def use_cores(self, cores: int) -> None:
        for booster, _ in self.boosters:
            booster.set_param({"device": "cpu", "nthread": cores})

    def matrices(self, table: Table) -> list[Values]:
        selected = self.schema.select(table)
        distinct = dict.fromkeys(member.features for member in self.members)
        encoded = {features: features.transform(selected, self.schema) for features in distinct}
        return [encoded[member.features] for member in self.members]

    def margins(self, table: Table) -> Floats:
        if table.shape[0] == 0:
            self.matrices(table)  # The columns are checked all the same.
            return np.empty((0, len(self.offset)))
        return self._combined(self.member_margins(table))

    def margins_of_few(self, values: Values) -> Floats:
        """The same from a matrix that all members share. For a few rows, each call to XGBoost is most of the time."""
        if self._stacked is None:
            return self._combined(member.predictor.margins(values) for member in self.members)
        found = self._stacked.inplace_predict(values, validate_features=False).reshape(
            len(values), len(self.members), -1
        )
        margins = np.zeros((len(self.members), len(values), len(self.offset)))
        margins[..., -found.shape[2] :] = found.swapaxes(0, 1)  # Two classes have one margin, for the second.
        return self._combined(margins)

    def _combined(self, margins: Iterable[Floats]) -> Floats:
        pairs = zip(self.members, margins, strict=True)
        return sum(one.weight * np.asarray(own, float) for one, own in pairs) + self.offset

    def member_margins(self, table: Table) -> Iterator[Floats]:
        return (one.predictor.margins(values) for one, values in zip(self.members, self.matrices(table), strict=True))

    def importances(self) -> dict[str, float]:
        """Each feature's share of the total gain of all splits, or of an estimator's own importances."""
        found = [(member, own) for member in self.members if (own := member.predictor.importances()) is not None]
        if not found:
            raise NoImportances("This estimator has no importances by column. Use sklearn's permutation_importance.")
        gains = {name: 0.0 for member in self.members for name in member.features.encoder.sources}
        for member, own in found:
            for column, gain in own.items():
                gains[member.features.encoder.sources[column]] += member.weight * gain
        total = sum(gains.values()) or 1.0
        return {name: gain / total for name, gain in gains.items()}


def calibrated_booster(ensemble: Ensemble, calibration: Calibration) -> xgb.Booster:
    require_exportable(ensemble)
    boosters, members = zip(*ensemble.boosters, strict=True)
    weights: Floats = calibration.slope * np.array([member.weight for member in members])
    return merged_booster(boosters, weights.tolist(), calibration.slope * ensemble.offset + calibration.bias)


def require_exportable(ensemble: Ensemble) -> None:
    if not ensemble.boosters:
        reason = f"its score comes from another estimator, {ensemble.members[0].predictor.title}"
    elif companions := [name for name in ensemble.blend if name != BOOSTERS]:
        reason = f"{1 - ensemble.blend[BOOSTERS]:.0%} of its score comes from the companions {listed(companions)}"
    elif ensemble.has_preprocessor:
        reason = "its boosters read the output of a preprocessor, which is Python code"
    else:
        return
    raise ValueError(f"This model cannot be exported: {reason}. Fit without, or serve the model in Python.")
