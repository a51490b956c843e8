"""The CPU time of `sensitivity` for 30 values on 100,000 rows, as a multiple of `predict`'s.

python benchmarks/sensitivity.py
"""

import time
from functools import partial

import numpy as np
from sklearn.datasets import make_classification

from costopt import CostMatrix, CostSearchCV, Formula, sensitivity


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


X, y = make_classification(102_000, 10, weights=[0.8], flip_y=0.1, random_state=0)
costs = CostMatrix.binary(1, fn=Formula("loss"), fp=1, assume={"loss": 5})
search = CostSearchCV(costs, n_trials=3, n_jobs=1, tracking=False, verbose=0, random_state=0).fit(X[:2000], y[:2000])
X, y, random = X[2000:], y[2000:], np.random.default_rng(0)
for name, more in {
    "plain": {},
    "weights": {"sample_weight": random.uniform(0.2, 3, len(y))},
    "groups": {"groups": random.integers(20_000, size=len(y))},
}.items():
    call = partial(sensitivity, search, X, y, vary={"loss": np.linspace(2, 10, 30)}, **more)
    pairs = np.array([(seconds(call), seconds(partial(search.predict, X))) for _ in range(5)])
    print(f"{name}: {np.median(pairs[:, 0] / pairs[:, 1]):.2f} times predict's {np.median(pairs[:, 1]):.2f} s")
