"""The members of a fitted model, and their combined margins."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xgboost as xgb

from costopt._base.arrays import Floats, by_class
from costopt._base.labels import listed
from costopt._base.tables import Table
from costopt.data.features.encoding import Reading, Values
from costopt.data.features.preprocessing import Features, matrices_of
from costopt.data.schema.schema import Schema
from costopt.decisions.calibration import Calibration
from costopt.model.members.base import Predictor  # Programs with a saved predictor import it from here.
from costopt.model.members.merging import merged_booster, moved_booster, stacked_booster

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
    def widened(self) -> "Ensemble":
        """The same model, with its boosters rewritten to read one matrix that has all their derived columns."""
        own = [member for _, member in self.boosters]
        if not (steps := tuple(dict.fromkeys(step for one in own for step in one.features.encoder.steps))):
            return self
        encoder = replace(self.schema.encoder, steps=steps)
        ends = np.cumsum([encoder.n_own, *(len(step.inputs) for step in steps)])
        places, features = dict(zip(steps, map(range, ends, ends[1:]), strict=False)), Features(encoder)
        moved = {}
        for booster, one in self.boosters:
            columns = [*range(encoder.n_own), *(at for step in one.features.encoder.steps for at in places[step])]
            predictor = BoosterPredictor(moved_booster(booster, columns, ends[-1], encoder.feature_types))
            moved[one] = replace(one, predictor=predictor, features=features)
        return replace(self, members=[moved.get(one, one) for one in self.members])

    @cached_property
    def _stacked(self) -> xgb.Booster | None:
        """The boosters in one, if there are several and nothing else."""
        is_worth_it = 1 < len(self.boosters) == len(self.members)
        return stacked_booster([booster for booster, _ in self.widened.boosters]) if is_worth_it else None

    def use_cores(self, cores: int) -> None:
        for booster, _ in self.boosters:
            booster.set_param({"device": "cpu", "nthread": cores})

    def matrices(self, table: Table) -> list[Values]:
        by_features = matrices_of((member.features for member in self.members), table, self.schema)
        return [by_features[member.features] for member in self.members]

    def margins(self, table: Table) -> Floats:
        if table.shape[0] == 0:
            self.matrices(table)  # The columns are checked all the same.
            return np.empty((0, len(self.offset)))
        return self._combined(self.member_margins(table))

    def margins_of_few(self, reading: Reading) -> Floats:
        """The same from rows that are read already. For a few rows, each call to XGBoost is most of the time."""
        if self._stacked is None:
            return self._combined(one.predictor.margins(one.features.encoder.derive(reading)) for one in self.members)
        values = self.widened.members[0].features.encoder.derive(reading)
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
            encoder = member.features.encoder
            for column, gain in own.items():
                for at, share in encoder.inputs[column].items():
                    gains[encoder.sources[at]] += member.weight * gain * share
        total = sum(gains.values()) or 1.0
        return {name: gain / total for name, gain in gains.items()}

    def derived(self) -> pd.DataFrame:
        """The derived columns that its own members use, the most useful first."""
        rows, total = [], 0.0
        for member in self.own_members:
            encoder, gains = member.features.encoder, member.predictor.importances() or {}
            kinds, total = (
                [step.kind for step in encoder.steps for _ in step.inputs],
                total + member.weight * sum(gains.values()),
            )
            for at, kind in enumerate(kinds, encoder.n_own):
                columns = list(dict.fromkeys(encoder.sources[own] for own in encoder.inputs[at]))
                rows += [(encoder.names[at], kind, columns, member.weight * gains.get(at, np.nan))] * (
                    at in gains or not gains
                )
        found = pd.DataFrame(rows, columns=["name", "kind", "columns", "share"]).groupby("name")
        table = found[["kind", "columns"]].first().assign(share=found.share.sum(min_count=1) / (total or 1))
        return table.sort_values("share", ascending=False, kind="stable")


def calibrated_booster(ensemble: Ensemble, calibration: Calibration) -> xgb.Booster:
    require_exportable(ensemble)
    boosters, members = zip(*ensemble.widened.boosters, strict=True)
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
