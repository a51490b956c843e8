"""Fraud that drifts: on generated payments, every fold is scored on days later than those that it trained on.

python studies/time_ordered.py
"""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import TimeSeriesSplit

from costopt import CostMatrix, CostSearchCV

random, n = np.random.default_rng(0), 12_000
X = pd.DataFrame(
    {
        "time": pd.date_range("2025-01-01", periods=n, freq="h"),
        "amount": random.lognormal(4, 0.8, n).round(2),
        "distance": random.exponential(1, n),
        "channel": random.choice(["shop", "web", "phone"], n),
    }
)
drift = np.linspace(0.5, 2, n) * (X.channel == "web")
y = random.random(n) < expit(-5 + 1.2 * X.distance + drift)
past, future = slice(None, 9_000), slice(9_000, None)

# A missed fraud costs the payment, and checking one costs 5. The gap stands for the week that a label takes to arrive.
costs = CostMatrix.binary(positive=True, fn="amount", fp=5, tp=5)
search = CostSearchCV(costs, cv=TimeSeriesSplit(5, gap=7 * 24), ignore=["time"], n_trials=30, random_state=0)
print(search.fit(X[past], y[past]).evaluate(X[future], y[future]))
