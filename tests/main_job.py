"""The main job from end to end, for a stack on which the whole suite is not run. Warnings are errors."""

import os
import tempfile
import warnings
from importlib import import_module

from support import COSTS, GRADE_COSTS, graded, noted

import costopt

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
with warnings.catch_warnings(action="ignore"):  # MLflow warns of its own type hints as it is imported.
    import_module("mlflow.pyfunc")
warnings.simplefilter("error")
os.chdir(tempfile.mkdtemp())

for make, costs in ((noted, COSTS), (graded, GRADE_COSTS)):
    search = costopt.CostSearchCV(costs, n_trials=12, random_state=0).fit(*make(600))
    X, y = make(600, seed=1)
    assert search.evaluate(X, y).savings > 0.1
    assert (costopt.load(search.model_uri_).predict(X) == search.predict(X)).all()
    assert search.reasons(X).reason_1.notna().any()
    assert costopt.monitor(search, X).verdict == "ok"
