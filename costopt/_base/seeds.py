"""scikit-learn's `random_state` as one whole number, which can be stored with a study."""

import secrets
from numbers import Integral
from typing import Any

import numpy as np


def seed_from(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbelow(2**31)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int(random_state.random() * 2**31)
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**32:
        raise ValueError(f"random_state must be None or a whole number from 0 to 2**32 - 1, not {random_state!r}.")
    return int(random_state)
