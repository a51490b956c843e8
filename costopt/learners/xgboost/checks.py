"""Ask XGBoost, before the first trial, whether it accepts a setting or a device."""

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost as xgb

XGBOOST_VERSION = xgb.__version__


def _one_round(parameters: Mapping[str, Any], n_classes: int = 2, has_levels: bool = False) -> xgb.Booster:
    labels = np.arange(60 * n_classes) % n_classes
    types = ["c" if has_levels else "q"]
    matrix = xgb.DMatrix(labels[:, None].astype("f"), labels, feature_types=types, enable_categorical=True, nthread=1)
    objective = {"objective": "multi:softprob", "num_class": n_classes} if n_classes > 2 else {}
    booster = xgb.Booster({**parameters, **objective, "nthread": 1}, [matrix])
    booster.update(matrix, 0)
    return booster


def check_tree_parameter(name: str, value: Any, device: str, n_classes: int, has_levels: bool) -> None:
    if value == "multi_output_tree" and xgb.__version__.startswith("3.1."):
        raise ValueError(
            "multi_strategy='multi_output_tree' needs XGBoost 3.2: 3.1 crashes when it stops such trees early."
        )
    try:
        _one_round({name: value, "device": device}, n_classes, has_levels)[:1].save_raw()
    except xgb.core.XGBoostError as error:
        table = " for a table with categories" if has_levels and name == "multi_strategy" else ""
        raise ValueError(f"XGBoost refuses {name}={value!r}{table}: {str(error).splitlines()[0]}") from None


def check_device(device: Any) -> None:
    """XGBoost falls back to the CPU, or to another card, with a mere warning, so ask it where it really ran."""
    if device == "cpu":
        return
    if not isinstance(device, str) or not re.fullmatch(r"cuda(:\d+)?", device):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    used = _device_used(device)
    if not used.startswith("cuda"):
        raise ValueError(
            f"device={device!r} needs a GPU and a CUDA build of XGBoost, but XGBoost found no usable GPU ({used}). "
            "Use device='cpu'."
        )
    if device not in ("cuda", used):
        raise ValueError(f"device={device!r} names a card that is not there: XGBoost would run on {used} instead.")


def _device_used(device: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(_one_round({"device": device}).save_config())["learner"]["generic_param"]["device"]
    except xgb.core.XGBoostError as error:
        return str(error).splitlines()[0]
