"""The saved model: a zip of versioned JSON and XGBoost's own files. docs/formats.md describes it."""

import hashlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xgboost as xgb

from costopt._version import __version__
from costopt.decisions.calibration import Calibration
from costopt.decisions.constraints import bind_constraints, constraint_from_json, constraint_to_json
from costopt.decisions.costs import costs_from_json, costs_to_json
from costopt.decisions.documents import parse_json
from costopt.decisions.labels import listed
from costopt.decisions.limits import MAX_BOOSTERS, MAX_MANIFEST_BYTES, MAX_MODEL_BYTES
from costopt.decisions.rule import Rule, check_rule
from costopt.training.averages import ClassAverages
from costopt.training.encoding import Encoder
from costopt.training.ensemble import Ensemble, Member
from costopt.training.features import Features, Preprocessor
from costopt.training.inputs import Inputs
from costopt.training.model_parts import Decider, ModelParts
from costopt.training.parameters import STRATEGIES

FORMAT, FORMAT_VERSION = "costopt-model", 1
_MANIFEST = "model.json"
# Boosters compress about fivefold. Far beyond that, a small file would be asking for a great deal of memory.
_MOST_EXPANSION, _ANY_FILE_MAY_HOLD = 200, 64 * 2**20


class ModelFileError(ValueError):
    """A file that cannot be opened as a model, and why."""


def write_model(parts: ModelParts, path: str | os.PathLike[str]) -> None:
    files: dict[str, bytes] = {}
    manifest = _manifest(parts, files)
    manifest["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    files[_MANIFEST] = json.dumps(manifest, indent=1, allow_nan=False).encode()
    if refusal := _too_large({name: len(content) for name, content in files.items()}, len(parts.ensemble.members)):
        raise ModelFileError(f"This model could not be loaded again, so it is not saved: {refusal}.")
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
            stream.flush()
            os.fsync(stream.fileno())
        if target.is_file():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _manifest(parts: ModelParts, files: dict[str, bytes]) -> dict[str, Any]:
    ensemble, decider = parts.ensemble, parts.decider
    distinct = list(dict.fromkeys(member.features for member in ensemble.members))
    features, boosters = [], []
    for number, one in enumerate(distinct):
        stored = None
        if one.preprocessor is not None:
            import skops.io

            files[name := f"preprocessor-{number}.skops"] = skops.io.dumps(one.preprocessor.transformer)
            stored = {"file": name, "form": one.preprocessor.form, "number_columns": one.preprocessor.number_columns}
        features.append({"preprocessor": stored, **one.encoder.to_json()})
    for number, member in enumerate(ensemble.members):
        files[name := f"booster-{number}.ubj"] = bytes(member.booster.save_raw("ubj"))
        boosters.append({"file": name, "weight": member.weight, "features": distinct.index(member.features)})
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": {"costopt": __version__, "xgboost": xgb.__version__},
        "target": parts.target,
        "costs": costs_to_json(parts.costs),
        "constraints": [constraint_to_json(constraint) for constraint in parts.constraints],
        "strategy": decider.strategy,
        "calibration": decider.calibration.to_json(),
        "rule": None if decider.rule is None else decider.rule.to_json(),
        "inputs": ensemble.inputs.to_json(),
        "features": features,
        "boosters": boosters,
        "offset": ensemble.offset.tolist(),
        "class_averages": parts.averages.to_json(),
    }


def _too_large(sizes: Mapping[str, int], n_boosters: int) -> str | None:
    if sum(sizes.values()) > MAX_MODEL_BYTES:
        return f"its contents pass the limit of {MAX_MODEL_BYTES:,} bytes"
    if sizes.get(_MANIFEST, 0) > MAX_MANIFEST_BYTES:
        return f"its {_MANIFEST} passes the limit of {MAX_MANIFEST_BYTES:,} bytes"
    return f"it passes the limit of {MAX_BOOSTERS:,} boosters" if n_boosters > MAX_BOOSTERS else None


def read_model(path: str | os.PathLike[str], trusted: Collection[str | type] | None) -> ModelParts:
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return _Reader(archive, Path(path), trusted).parts()
        except ModelFileError:
            raise
        # Damage can surface as nearly any error, from zipfile, zlib, json, NumPy, skops or XGBoost.
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"
            raise ModelFileError(f"{path} is damaged, or is not a costopt model ({cause}).") from error


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, path: Path, trusted: Collection[str | type] | None) -> None:
        self.archive, self.path = archive, path
        named = [trusted] if isinstance(trusted, str | type) else list(trusted or [])
        self.trusted = [one if isinstance(one, str) else f"{one.__module__}.{one.__name__}" for one in named]
        self._refuse_if_large(archive, path.stat().st_size)
        self.manifest = parse_json(self._unpack(_MANIFEST))
        _require(self.manifest["format"] == FORMAT, "format")
        version = self.manifest["format_version"]
        _require(type(version) is int and version >= 1, "format_version")
        if version > FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has format version {version}, from a newer costopt. This one reads up to version "
                f"{FORMAT_VERSION}: upgrade costopt to open it."
            )
        self._refuse_if_large(
            archive, path.stat().st_size, max(map(len, map(self.manifest.get, ("boosters", "features"))))
        )

    def _refuse_if_large(self, archive: zipfile.ZipFile, packed: int, n_boosters: int = 0) -> None:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        refusal = _too_large(sizes, n_boosters)
        if sum(sizes.values()) > max(packed * _MOST_EXPANSION, _ANY_FILE_MAY_HOLD):
            refusal = refusal or f"it unpacks to more than the limit of {_MOST_EXPANSION} times its size"
        if refusal:
            raise ModelFileError(f"{self.path} is too large to be a model: {refusal}.")

    def _unpack(self, name: str) -> bytes:
        # Reading the stated size and no more keeps an entry that understates it from filling the memory.
        with self.archive.open(name) as entry:
            return entry.read(self.archive.getinfo(name).file_size + 1)

    def _file(self, name: str) -> bytes:
        content = self._unpack(name)
        # Taking the digest out also stops one large file from being loaded many times over.
        _require(hashlib.sha256(content).hexdigest() == self.manifest["sha256"].pop(name), f"the checksum of {name}")
        return content

    def parts(self) -> ModelParts:
        stored = self.manifest
        features = [
            Features(Encoder.from_json(one), self._preprocessor(one["preprocessor"])) for one in stored["features"]
        ]
        members = [
            Member(
                xgb.Booster(model_file=bytearray(self._file(one["file"]))),
                features[one["features"]],
                float(one["weight"]),
            )
            for one in stored["boosters"]
        ]
        rule = None if stored["rule"] is None else Rule.from_json(stored["rule"])
        parts = ModelParts(
            costs_from_json(stored["costs"]),
            tuple(constraint_from_json(one) for one in stored["constraints"]),
            Ensemble(Inputs.from_json(stored["inputs"]), members, np.array(stored["offset"], dtype=float)),
            Decider(stored["strategy"], Calibration.from_json(stored["calibration"]), rule),
            ClassAverages.from_json(stored["class_averages"]),
            stored["target"],
        )
        _check_decisions(parts)
        _check_ensemble(parts.ensemble, len(parts.costs.classes))
        return parts

    def _preprocessor(self, stored: Mapping[str, Any] | None) -> Preprocessor | None:
        if stored is None:
            return None
        import skops.io

        content = self._file(stored["file"])
        self._refuse_if_large(zipfile.ZipFile(io.BytesIO(content)), self.path.stat().st_size)
        untrusted = [name for name in skops.io.get_untrusted_types(data=content) if name not in self.trusted]
        if untrusted:
            raise ModelFileError(
                f"The preprocessor in {self.path} uses types that are not trusted by default: {listed(untrusted, 50)}. "
                "If you trust the file and these types, name them in load(path, trusted=[...]), or with --trust."
            )
        _require(stored["form"] in ("frame", "array", "sparse"), "the preprocessor's form")
        return Preprocessor(
            skops.io.loads(content, trusted=self.trusted), stored["form"], tuple(stored["number_columns"])
        )


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid")


def _numbers(values: Any, shape: tuple[int, ...], least: float = -1e250) -> bool:
    array = np.asarray(values, dtype=float)
    return array.shape == shape and bool(((array >= least) & (array <= 1e250)).all())


def _check_decisions(parts: ModelParts) -> None:
    costs, decider, rule = parts.costs, parts.decider, parts.decider.rule
    per_class = (len(costs.classes),)
    _require(decider.strategy in STRATEGIES, "strategy")
    _require(parts.target is None or isinstance(parts.target, str), "target")
    _require(0 < decider.calibration.slope < 1e6 and _numbers(decider.calibration.bias, per_class), "calibration")
    _require(_numbers(parts.averages.shares, per_class, 0), "class_averages")
    _require(all(_numbers(means, per_class) for means in parts.averages.means.values()), "class_averages")
    parts.averages.constants_by_cost(costs)
    bind_constraints(parts.constraints, costs)
    if rule is None:
        _require(costs.actions == costs.classes and not parts.constraints, "rule")
        return
    check_rule(rule.kind, costs.classes, costs.actions)
    _require(_numbers(rule.thresholds, per_class, 1e-300) and abs(rule.thresholds.sum() - 1) < 1e-6, "thresholds")
    _require(_numbers(rule.scale, per_class, 1e-300), "scale")
    _require(rule.prices is None or _numbers(rule.prices, (*per_class, len(costs.actions))), "prices")


def _check_ensemble(ensemble: Ensemble, n_classes: int) -> None:
    inputs = ensemble.inputs
    _require(_distinct_text(inputs.columns) and _distinct_text(inputs.features), "inputs")
    _require(inputs.features and set(inputs.features) <= set(inputs.columns), "inputs")
    _require(_numbers(ensemble.offset, (n_classes,)), "offset")
    weights = [member.weight for member in ensemble.members]
    _require(abs(sum(weights) - 1) < 1e-6 and min(weights) > 0, "the boosters' weights")
    for member in ensemble.members:
        encoder = member.features.encoder
        _require(member.features.preprocessor is not None or encoder.names == inputs.features, "features")
        _require(all(map(_distinct_text, encoder.levels.values())) and type(encoder.is_sparse) is bool, "features")
        _require(member.booster.num_features() == len(encoder.names), "the number of features")
        _require((member.booster.feature_types or None) == encoder.feature_types, "the features' types")
        margins = member.booster.inplace_predict(np.zeros((1, len(encoder.names)), "f"), predict_type="margin")
        _require(margins.size == (1 if n_classes == 2 else n_classes), "the number of classes")


def _distinct_text(values: Collection[Any]) -> bool:
    return all(isinstance(value, str) for value in values) and len(set(values)) == len(values)


def untrusted_types(parts: ModelParts) -> list[str]:
    """What `trusted` must name for this model to load."""
    preprocessors = [member.features.preprocessor for member in parts.ensemble.members if member.features.preprocessor]
    if not preprocessors:
        return []
    import skops.io

    return sorted(
        {name for one in preprocessors for name in skops.io.get_untrusted_types(data=skops.io.dumps(one.transformer))}
    )
