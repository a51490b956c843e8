"""The calibrated probability as one ordinary booster."""

import numpy as np
import xgboost as xgb

from costopt._base.arrays import Floats
from costopt._base.labels import listed
from costopt.decisions.calibration import Calibration
from costopt.model.members.ensemble import BOOSTERS, Ensemble
from costopt.model.members.merging import merged_booster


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
