"""The CPU time of `sensitivity` for 30 values on 100,000 rows, as a multiple of `predict`'s.

python benchmarks/sensitivity.py
"""

import numpy as np
from sklearn.datasets import make_classification
from timings.measuring import cpu_seconds

from costopt import CostMatrix, CostSearchCV, Formula, sensitivity

N_TRAIN = 2000
N_TEST = 100_000
N_REPEATS = 5


def main():
    X, y = make_classification(N_TRAIN + N_TEST, 10, weights=[0.8], flip_y=0.1, random_state=0)
    costs = CostMatrix.binary(1, fn=Formula("loss"), fp=1, assume={"loss": 5})
    search = CostSearchCV(costs, n_trials=3, n_jobs=1, tracking=False, verbose=0, random_state=0)
    search.fit(X[:N_TRAIN], y[:N_TRAIN])
    X_test = X[N_TRAIN:]
    y_test = y[N_TRAIN:]

    random = np.random.default_rng(0)
    cases = {
        "plain": {},
        "weights": {"sample_weight": random.uniform(0.2, 3, N_TEST)},
        "groups": {"groups": random.integers(20_000, size=N_TEST)},
    }
    vary = {"loss": np.linspace(2, 10, 30)}
    for name, options in cases.items():
        ratios = []
        predict_times = []
        for _ in range(N_REPEATS):
            sensitivity_time = cpu_seconds(sensitivity, search, X_test, y_test, vary=vary, **options)
            predict_time = cpu_seconds(search.predict, X_test)
            ratios.append(sensitivity_time / predict_time)
            predict_times.append(predict_time)
        print(f"{name}: {np.median(ratios):.2f} times predict's {np.median(predict_times):.2f} s")


if __name__ == "__main__":
    main()
