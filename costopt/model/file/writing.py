"""A model as the files of its archive."""

import hashlib
import json
from typing import Any

import xgboost as xgb

from costopt._version import __version__
from costopt.data.features.preprocessing import Features
from costopt.decisions.constraints.kinds import constraint_to_json
from costopt.decisions.costs.stored import costs_to_json
from costopt.model.file.layout import DERIVED, DIGESTS, FORMAT, FORMAT_VERSION, MANIFEST, OBJECT_SUFFIX
from costopt.model.members.ensemble import BOOSTERS, Member
from costopt.model.parts import ModelParts
from costopt.model.row_context import Segments
from costopt.model.transformer_file import dump_transformer


def files_of(parts: ModelParts) -> dict[str, bytes]:
    """The content of each file in the model's archive, by name."""
    return _ModelWriter(parts).files()


class _ModelWriter:
    """It makes the manifest's entries, and collects the files that they name.

    Members may share their features, and features their steps. So each is written once, and named by its position.
    """

    def __init__(self, parts: ModelParts) -> None:
        self._parts = parts
        self._files: dict[str, bytes] = {}
        self._features = list(dict.fromkeys(member.features for member in parts.ensemble.members))
        steps = [step for features in self._features for step in features.encoder.steps]
        steps += [step for segments in parts.row_context.segments.values() for step in segments.steps]
        self._steps = list(dict.fromkeys(steps))

    def files(self) -> dict[str, bytes]:
        if self._steps:
            self._files[DERIVED] = json.dumps([step.to_json() for step in self._steps], allow_nan=False).encode()
        manifest = self._manifest()
        if self._parts.training_rows is not None:
            self._files[DIGESTS] = self._parts.training_rows.digests.astype("<u4").tobytes()
        manifest["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in self._files.items()}
        return self._files | {MANIFEST: json.dumps(manifest, indent=1, allow_nan=False).encode()}

    def _manifest(self) -> dict[str, Any]:
        parts = self._parts
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "written_by": {"costopt": __version__, "xgboost": xgb.__version__},
            "target": parts.target,
            "params": parts.params,
            "blended_params": parts.blended_params,
            "rule_kind": parts.rule_kind,
            "costs": costs_to_json(parts.costs),
            "class_order": parts.costs._stated_order,
            "constraints": [constraint_to_json(constraint) for constraint in parts.constraints],
            "strategy": parts.decider.strategy,
            "learnt_costs": parts.decider.learnt_costs,
            "calibration": parts.decider.calibration.to_json(),
            "rule": _json_or_none(parts.rule),
            "schema": parts.schema.to_json(),
            "features": [self._add_features(number, features) for number, features in enumerate(self._features)],
            "boosters": [self._add_member(number, member) for number, member in enumerate(parts.ensemble.members)],
            "offset": parts.ensemble.offset.tolist(),
            "class_averages": parts.averages.to_json(),
            "training_rows": _json_or_none(parts.training_rows),
            "segments": {
                key: self._add_segments(key, segments) for key, segments in parts.row_context.segments.items()
            },
            "profile": _json_or_none(parts.profile),
            "recipe": _json_or_none(parts.recipe),
        }

    def _add_features(self, number: int, features: Features) -> dict[str, Any] | None:
        """Add any preprocessor's file, and give the entry of these features. That of the schema's own is None."""
        preprocessor = features.preprocessor
        if preprocessor is not None:
            name = f"preprocessor-{number}{OBJECT_SUFFIX}"
            self._files[name] = dump_transformer(preprocessor.transformer)
            return {
                "file": name,
                "dates_as_numbers": preprocessor.dates_as_numbers,
                "transform_output": preprocessor.transform_output,
                **features.encoder.to_json(),
            }
        if features.encoder.steps:
            return {"derived": [self._steps.index(step) for step in features.encoder.steps]}
        return None

    def _add_member(self, number: int, member: Member) -> dict[str, Any]:
        """Add a member's file, and give its entry."""
        saved = member.predictor.saved()
        name = saved.file_name.format(number)
        self._files[name] = saved.content
        entry = {"file": name, "weight": member.weight, "features": self._features.index(member.features)}
        entry |= saved.entries
        if member.name != BOOSTERS:
            entry["name"] = member.name
        return entry

    def _add_segments(self, key: str, segments: Segments) -> dict[str, Any]:
        """Add any stand-in's file, and give the entry of these segments."""
        stand_in_name = None
        if segments.stand_in is not None:
            stand_in_name = f"stand-in-{key}.ubj"
            self._files[stand_in_name] = bytes(segments.stand_in.save_raw("ubj"))
        return {
            "column": segments.column,
            "names": segments.names,
            "pooled": segments.pooled,
            "is_pool_priced": segments.is_pool_priced,
            "shares": segments.shares,
            "stand_in": stand_in_name,
            "derived": [self._steps.index(step) for step in segments.steps],
        }


def _json_or_none(part: Any) -> Any:
    return None if part is None else part.to_json()
