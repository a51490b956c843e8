"""A fraud team, from dated payments to a backtest and a choice of how often to renew the model.

python studies/fraud.py

The payments are made up. docs/time.md goes through the steps.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import costopt
from costopt import CostMatrix, CostSearchCV

X = pd.read_csv(Path(__file__).parent / "data" / "payments.csv.gz")
y = X.pop("outcome")

# A missed fraud costs the payment, and checking one costs 5. A fraud is reported within two weeks.
costs = CostMatrix.binary(positive="fraud", fn="amount", fp=5, tp=5)
search = CostSearchCV(costs, time="paid", label_delay="14D", ignore="rule_said", random_state=0).fit(X, y)

for every, renew in (("M", ["never", "recalibrate", "refit"]), ("Q", "refit")):
    table = costopt.backtest(search, X, y, every=every, start="2025-07-01", renew=renew, incumbent="rule_said")
    print("\n", table.pivot(index="period", columns="renew", values="cost").round(2))
    for name, lines in table.groupby("renew"):
        print(f"{name}, every {every}: {np.average(lines.cost, weights=lines.rows):.2f} a payment")
print(f"Today's rule: {np.average(table.incumbent_cost, weights=table.rows):.2f}")
