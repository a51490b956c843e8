"""The data, folds and modelling options of a study, checked and ready for trials."""

import json
import warnings
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from costopt.data.dataset import Dataset
from costopt.data.diagnostics import suspect_columns
from costopt.data.fingerprint import fingerprint
from costopt.data.preprocessing import Preprocessor, suited_input
from costopt.data.schema import Schema
from costopt.data.splits import draw_splits
from costopt.decisions.arrays import Floats, Ints, take
from costopt.decisions.constraints import constraint_to_json, require_possible
from costopt.decisions.costs import CostMatrix, costs_to_json
from costopt.decisions.labels import listed
from costopt.decisions.policy import Policy
from costopt.decisions.rule import cost_rows
from costopt.decisions.sample import Sample
from costopt.decisions.tables import take_columns
from costopt.search.records import STUDY_FORMAT_VERSION
from costopt.search.space import Space
from costopt.search.spec import digest_of
from costopt.training.metacost import require_plain_actions
from costopt.training.trainer import Trainer

REFITS = ("auto", "blend", "average", "single")
_MOST_STORED_ROWS, _MOST_STORED_MARGINS = 10_000, 100_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """The modelling options, as the user gave them."""

    strategy: Any
    n_bags: Any
    thresholds: Any
    rule: Any
    constraints: Any
    search_space: Any
    cv: Any
    refit: Any
    preprocessor: Any
    ignore: Any
    column_types: Any
    device: Any


class Problem:
    """`held` lists the held-out rows fold by fold, which is the order of all out-of-fold predictions."""

    def __init__(
        self,
        X: Any,
        y: Any,
        costs: CostMatrix,
        sample_weight: Any,
        groups: Any,
        options: Options,
        seed: int,
        format_version: int = STUDY_FORMAT_VERSION,
    ) -> None:
        if options.refit not in REFITS:
            raise ValueError(f"refit must be one of {listed(REFITS)}, not {options.refit!r}.")
        data, splits = draw_splits(Dataset.checked(X, y, costs, sample_weight, groups), options.cv, seed)
        self.data, self.seed, self.format_version = data, seed, format_version
        self.target = y.name if isinstance(getattr(y, "name", None), str) else None
        self.policy = Policy.checked(
            options.thresholds, options.rule, options.constraints, data.matrix, data.costs, data.weights
        )
        self.held = np.concatenate([split.held for split in splits])
        require_possible(self.policy.bounds, data.y[self.held], take(data.weights, self.held))
        schema, preprocessor = self._read_columns(options, splits[0].train)
        self.trainer = Trainer(data, schema, splits, preprocessor, seed, options.device, self.policy.bounds)
        suspects = suspect_columns(schema, schema.select(data.table), data.y, self.trainer.folds[0].features)
        self.schema = schema.with_doubts(suspects)
        for doubt in (doubt for doubts in self.schema.doubts.values() for doubt in doubts):
            warnings.warn(doubt, stacklevel=2)
        self.space = Space.checked(options.search_space, options.strategy, options.n_bags, self.trainer)
        if "metacost" in self.space.strategies:
            require_plain_actions(data.matrix)
        self.holds_out_every_row = bool(np.bincount(self.held, minlength=len(data.y)).all())
        self._strategy, self._n_bags, self._refit = options.strategy, int(options.n_bags), options.refit
        if any(self.refit_for(strategy) != "average" for strategy in self.space.strategies):
            self.trainer.prepare_whole()
        self._cv = int(options.cv) if isinstance(options.cv, Integral) else "given"
        self._preprocessor = digest_of(options.preprocessor)

    def _read_columns(self, options: Options, rows: Ints) -> tuple[Schema, Preprocessor | None]:
        data, transformer = self.data, options.preprocessor
        schema = Schema.fit(
            data.table,
            options.ignore,
            options.column_types,
            data.matrix.columns,
            for_preprocessor=transformer is not None,
            format_version=self.format_version,
        )
        if transformer is None:
            return schema, None
        if self.format_version == 1:
            return schema, Preprocessor(transformer, format_version=1)
        return suited_input(transformer, schema.select(data.table), data.labels, rows, schema, self.seed)

    def refit_for(self, strategy: str) -> str:
        if self._refit != "auto":
            return self._refit
        if not self.holds_out_every_row:
            return "single"
        # MetaCost's scores keep growing with rows and rounds, so the folds' calibration suits only the fold models.
        return "average" if strategy == "metacost" else "blend"

    @property
    def n_folds(self) -> int:
        return len(self.trainer.folds)

    def sample(self, rows: Ints, proba: Floats) -> Sample:
        return Sample(self.data.y[rows], proba, cost_rows(self.data.costs, rows), take(self.data.weights, rows))

    def units(self, rows: Ints) -> Ints:
        """What is independent: groups, or else rows, which a splitter may hold out more than once."""
        return rows if self.data.groups is None else self.data.groups[rows]

    @cached_property
    def stored_positions(self) -> Ints:
        """The out-of-fold predictions that are stored with each trial. Hashing picks them, so no release can differ."""
        most = min(_MOST_STORED_ROWS, _MOST_STORED_MARGINS // len(self.data.matrix.classes))
        scrambled = np.arange(len(self.held), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return np.sort(np.argsort(scrambled)[:most])

    @cached_property
    def follows_probabilities(self) -> bool:
        """Whether better probabilities mean cheaper decisions in every trial, or the thresholds decide as much."""
        return self.policy.mode in ("auto", "solve", "theoretical") and "metacost" not in self.space.strategies

    @cached_property
    def spec(self) -> dict[str, Any]:
        data, policy, inputs = self.data, self.policy, self.schema.inputs
        wanted = {*inputs.features, *map(str, data.matrix.columns)}
        used = {name: position for position, name in enumerate(inputs.columns) if name in wanted}
        options = {
            "X": fingerprint(list(used), take_columns(data.table, list(used.values()))),
            "y": fingerprint(data.y),
            "sample_weight": None if data.weights is None else fingerprint(data.weights),
            "groups": None if data.groups is None else fingerprint(data.groups),
            "folds": fingerprint(*(side for fold in self.trainer.folds for side in fold.split)),
            "cv": self._cv,
            "random_state": self.seed,
            "costs": costs_to_json(data.matrix),
            "strategy": self._strategy if isinstance(self._strategy, str) else sorted(self._strategy),
            "n_bags": self._n_bags,
            "thresholds": policy.start.thresholds.tolist() if policy.mode == "fixed" else policy.mode,
            "rule": policy.start.kind,
            "constraints": [constraint_to_json(bound.constraint) for bound in policy.bounds],
            "search_space": self.space.chosen,
            "refit": self._refit,
            "preprocessor": self._preprocessor,
            "ignore": [name for name in inputs.columns if name not in inputs.features],
            **({"column_types": self.schema.digest} if self.format_version > 1 else {}),
        }
        shape = {"rows": len(data.y), "features": len(inputs.features), "n_folds": self.n_folds}
        spec = {"format_version": self.format_version, "options": options, "fixed": self.space.fixed, **shape}
        return json.loads(json.dumps(spec))
