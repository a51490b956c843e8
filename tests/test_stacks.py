"""A model saved, or a study begun, on the newest libraries opens on the oldest, and the other way round."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import REPOSITORY

PYTHONS = [REPOSITORY / name / "bin" / "python" for name in (".venv", ".venv-floors")]
STEP = """
import json, sys, costopt
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import *

X, y = loans(300)
days = pd.Timestamp("2020-01-01") + pd.to_timedelta(X.index * 31, "h")
X = X.assign(region=X.region.mask(X.index % 9 == 0), day=days, text_day=days.strftime("%d/%m/%Y"))
columns = make_column_transformer((OneHotEncoder(), ["region"]), (StandardScaler(), ["debt", "income"]))
studies = {"plain": {}, "capped": {"constraints": [costopt.MaxRate("bad", 0.3)]}, "encoded": {"preprocessor": columns}}
results = {}
for name, options in studies.items():
    if Path(name).exists():
        results[f"{name} model"] = costopt.load(name, trusted=["numpy.dtype"]).predict_proba(X).tolist()
    search = quick(study_name=name, n_trials=int(sys.argv[1]), **options).fit(X, y, groups=X.index // 3)
    search.best_estimator_.save(name)
    results[name] = [[trial.value for trial in search.study_.trials], search.predict_proba(X).tolist()]
print(json.dumps(results))
"""


def step(python, n_trials):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run([python, "-c", STEP, str(n_trials)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.skipif(not all(map(Path.exists, PYTHONS)), reason="run `python3 run.py --floors --setup test` first")
@pytest.mark.parametrize("order", [1, -1], ids=["newest first", "oldest first"])
def test_models_and_studies_cross_between_the_stacks(order):
    first, second = PYTHONS[::order]
    before = step(first, 11)
    after = step(second, 14)
    for name, (trials, proba) in before.items():
        assert after[name][0][:11] == trials
        assert len(after[name][0]) == 14
        np.testing.assert_allclose(after[f"{name} model"], proba, atol=1e-6)
