"""Ask XGBoost, before the first trial, whether it accepts a setting or a device."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost as xgb

XGBOOST_VERSION = xgb.__version__


def _one_round(parameters: Mapping[str, Any]) -> xgb.Booster:
    matrix = xgb.DMatrix(np.eye(2), [0, 1], nthread=1)
    booster = xgb.Booster({**parameters, "nthread": 1}, [matrix])
    booster.update(matrix, 0)
    return booster


def check_tree_parameter(name: str, value: Any, device: str) -> None:
    try:
        _one_round({name: value, "device": device})
    except xgb.core.XGBoostError as error:
        raise ValueError(f"XGBoost refuses {name}={value!r} in search_space: {str(error).splitlines()[0]}") from None


def check_device(device: Any) -> None:
    """XGBoost falls back to the CPU with a mere warning, so ask it where it really ran."""
    if device == "cpu":
        return
    if not isinstance(device, str) or device.partition(":")[0] != "cuda":
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            used = json.loads(_one_round({"device": device}).save_config())["learner"]["generic_param"]["device"]
    except xgb.core.XGBoostError as error:
        used = str(error).splitlines()[0]
    if not used.startswith("cuda"):
        raise ValueError(
            f"device={device!r} needs a GPU and a CUDA build of XGBoost, but XGBoost found no usable GPU ({used}). "
            "Use device='cpu'."
        )
