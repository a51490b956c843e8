"""The checks on what a user asks to have searched: each setting alone, and those that cannot go together."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from costopt._base.arrays import whole_number
from costopt._base.labels import listed
from costopt.decisions.rule import METACOST, STRATEGIES
from costopt.learners.base import DERIVED, PLAIN, Inapplicable, possible_values
from costopt.learners.metacost import require_plain_actions
from costopt.learners.trainer import Trainer

HALF_LIVES = ("half_life", "calibration_half_life")
# These settings are costopt's, and apply to any learner. The learner checks all the others.
COSTOPT_SETTINGS = ("strategy", "n_bags", "features", "use_time", *HALF_LIVES)
TREE_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")


def standard_name(name: Any, names: Mapping[str, str], option: str = "search_space") -> str:
    """The standard name of a parameter that may be written under an alias. An unknown one is refused, with a hint."""
    if name in names:
        return names[name]
    # A prefix that all the names share would make any of them look close, so only the last parts are compared.
    names_by_last_part = {_last_part(full_name): full_name for full_name in names}
    close_matches = difflib.get_close_matches(_last_part(str(name)), names_by_last_part, n=1)
    if close_matches:
        hint = f"Did you mean {names_by_last_part[close_matches[0]]!r}?"
    else:
        hint = f"It takes {listed(names, len(names))}."
    raise ValueError(f"{option} has an unknown parameter, {name!r}. {hint}")


def _last_part(name: str) -> str:
    return name.rpartition("__")[2]


def check_setting(name: str, setting: Any, trainer: Trainer) -> None:
    """Refuse a value, or a distribution, that this parameter cannot take in this study."""
    if name not in COSTOPT_SETTINGS:
        trainer.learner.check(name, setting, trainer.validation, trainer.encoders)
        return
    if name in (*HALF_LIVES, "use_time") and trainer.time_name is None:
        raise Inapplicable(f"{name} needs time, the column that says when each row happened.")
    for value in possible_values(setting):
        if name == "features":
            _check_features(value, trainer)
        elif name == "n_bags":
            whole_number(value, name)
        elif name == "use_time":
            _check_use_time(value, trainer)
        elif name in HALF_LIVES:
            _check_half_life(name, value)
        elif value not in STRATEGIES:
            raise ValueError(f"strategy must be one of {listed(STRATEGIES)}, or a list of them, not {value!r}.")


def _check_features(features: Any, trainer: Trainer) -> None:
    if features not in (PLAIN, DERIVED):
        raise ValueError(f"features must be {PLAIN!r} or {DERIVED!r}, not {features!r}.")
    if features == DERIVED and not trainer.can_derive:
        raise Inapplicable("No columns are derived with a preprocessor or a sparse matrix.")


def _check_use_time(use_time: Any, trainer: Trainer) -> None:
    """Refuse all but True and False, and refuse False where the time column cannot be hidden from the model."""
    if not isinstance(use_time, bool):
        raise ValueError(f"use_time must be True or False, not {use_time!r}.")
    is_a_feature = trainer.time_name in trainer.schema.by_name
    if not use_time and is_a_feature and not trainer.time_columns:
        raise Inapplicable(
            "use_time cannot hide the time from a preprocessor, or in a sparse matrix. List it in ignore."
        )


def _check_half_life(name: str, share: Any) -> None:
    is_positive = isinstance(share, int | float) and 0 < share < np.inf
    if share is not None and not is_positive:
        raise ValueError(f"{name} must be a positive share of the time that the rows span, or None, not {share!r}.")


def refuse_conflicts(settings: Mapping[str, Any], trainer: Trainer) -> None:
    """Refuse settings that cannot go with the study's constraints, costs or companions."""
    if METACOST in possible_values(settings["strategy"]):
        _check_metacost(trainer)
    if not trainer.companions:
        return
    for name in TREE_CONSTRAINTS:
        if _constrains_anything(settings.get(name)):
            raise ValueError(
                f"The companions {listed(trainer.companions)} would break {name}, which only the boosters "
                "keep. Drop one or the other."
            )


def _check_metacost(trainer: Trainer) -> None:
    if any(bound.key for bound in trainer.bounds):  # Only a limit that goes by a column has a key.
        raise ValueError(
            "MetaCost learns one set of costs through its labels, so per and MinRatio need strategy='threshold'."
        )
    require_plain_actions(trainer.data.matrix)
    if trainer.companions:
        raise ValueError(
            "companions cannot be blended with MetaCost, whose scores hold the costs where theirs do not. "
            "Use strategy='threshold', or no companions."
        )


def _constrains_anything(tree_constraints: Any) -> bool:
    """Whether monotone or interaction constraints hold more than zeros and empty lists. They are never a range."""
    if tree_constraints is None:
        return False
    if isinstance(tree_constraints, dict):
        return any(tree_constraints.values())
    return any(tree_constraints)


def warn_of_overruled(names: Sequence[str], source: str) -> None:
    """Warn that `source` sets these parameters in vain, if there are any."""
    if names:
        warnings.warn(f"The study's own options overrule {listed(names)}, which {source} sets.", stacklevel=2)
