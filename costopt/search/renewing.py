"""A search's options, as its model keeps them and as `from_model` takes them up again."""

import json
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from numbers import Integral
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, distribution_to_json, json_to_distribution
from sklearn.base import clone

from costopt._base.labels import listed, plain_label
from costopt._base.wording import Advice
from costopt._version import __version__
from costopt.data.dataset import Dataset
from costopt.data.schema.column_types import DAY
from costopt.learners.base import possible_values, storable
from costopt.learners.estimator import copy_estimator
from costopt.model.model_file import XGBOOST_VERSION
from costopt.model.parts import ModelParts
from costopt.search.config import Config
from costopt.search.trials.choices import by_label

_PLAIN = ("strategy", "n_bags", "refit", "search_rest", "n_trials", "timeout", "patience")


def options_to_json(config: Config, data: Dataset) -> dict[str, Any]:
    """`unsaved` names the options that were objects. The model itself holds the costs, the rule and the columns."""
    thresholds, line = config.thresholds, data.timeline
    space = {name: _with_plain_choices(setting) for name, setting in config.stated_space.items()}
    is_space_plain = not callable(config.search_space) and all(map(_is_plain, space.values()))
    if not is_space_plain:
        space = {}
    ranges = {name: distribution_to_json(one) for name, one in space.items() if isinstance(one, BaseDistribution)}
    is_plain = {"cv": isinstance(config.cv, Integral), "companions": not isinstance(config.companions, Mapping)}
    options = {name: getattr(config, name) for name in (*_PLAIN, *filter(is_plain.get, is_plain))}
    marks = {
        name: f"1{one.thousands or ''}234{one.decimal}5" for name, one in data.stated.formats.items() if one.decimal
    }
    return storable(
        options
        | {
            "unsaved": [name for name, is_kept in (is_plain | {"search_space": is_space_plain}).items() if not is_kept],
            "random_state": config.random_state if isinstance(config.random_state, Integral) else None,
            "thresholds": thresholds
            if isinstance(thresholds, str)
            else [[plain_label(label), float(one)] for label, one in thresholds.items()],
            "search_space": {name: one for name, one in space.items() if name not in ranges},
            "ranges": ranges,
            "time": line.column.name if line else None if config.checks_drift else False,
            "label_delay": line
            and line.delay
            and (line.delay if line.column.type.held == "numbers" else _with_unit(line.delay)),
            "column_types": {
                name: marks.get(name, kind) if kind == "number" else kind for name, kind in data.stated.kinds.items()
            },
            "beside": data.beside | {"na": data.stated.na},
        }
    )


def _with_plain_choices(setting: Any) -> Any:
    if isinstance(setting, CategoricalDistribution):
        return CategoricalDistribution(list(by_label(setting.choices).values()))
    return setting


def _is_plain(setting: Any) -> bool:
    try:
        json.dumps(list(possible_values(setting)))
    except TypeError:
        return False
    return True


def _with_unit(seconds: float) -> str:
    return f"{seconds:.0f}s" if seconds % DAY else f"{seconds / DAY:.0f}D"


def origin_of(spec: Mapping[str, Any]) -> dict[str, Any]:
    """What a reviewer needs to tell which rows and code made a model."""
    versions = {"costopt": __version__} | {name: version(name) for name in ("scikit-learn", "optuna")}
    fingerprints = {"features": spec["options"]["X"], "labels": spec["options"]["y"]}
    found = {"versions": versions | {"xgboost": XGBOOST_VERSION}, "fingerprints": fingerprints, "rows": spec["rows"]}
    return found | {
        "seed": spec["options"]["random_state"],
        "rising": spec["options"]["search_space"].get("rising_class"),
    }


def options_of(model: ModelParts, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a `CostSearchCV` like the one that made this model."""
    inputs, first = model.schema.inputs, model.ensemble.members[0]
    found: dict[str, Any] = {
        "costs": model.costs,
        "constraints": list(model.constraints) or None,
        "rule": model.rule_kind,
        "ignore": [name for name in inputs.columns if name not in inputs.features] or None,
        "preprocessor": first.features.preprocessor and clone(first.features.preprocessor.transformer),
        "estimator": None if model.ensemble.boosters else copy_estimator(first.predictor.estimators[0]),
        "start_from": model.params and model,
    }
    if not (saved := dict(model.options)):
        if "half_life" in (model.params or {}) and "time" not in changes:
            raise ValueError(
                "This model was tuned in time, but does not record by which column. Pass " + Advice("time=.", "--time.")
            )
        warnings.warn(
            "This model does not record its search's options, as from costopt 1.3 on a search's does. The new search "
            "has its costs, limits, strategy and ignored columns. Pass any other option again.",
            stacklevel=3,
        )
        return found | {"strategy": model.decider.strategy, **changes}
    if unsaved := [name for name in saved.pop("unsaved") if name not in changes]:
        raise ValueError(
            f"The model does not keep the objects that its search had as {listed(unsaved)}. Pass them again."
        )
    del saved["beside"]
    ranges = {name: json_to_distribution(one) for name, one in saved.pop("ranges").items()}
    saved["thresholds"] = own if isinstance(own := saved["thresholds"], str) else dict(own)
    saved["search_space"] = saved["search_space"] | ranges or None
    saved["label_delay"] = changes.get("time", True) and saved["label_delay"] or None
    saved["column_types"] = saved["column_types"] or None
    return found | saved | dict(changes)
