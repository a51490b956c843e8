"""German credit: thresholding against MetaCost, at costs of 5 to 1 and 3 to 1.

python studies/german_credit.py
"""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from costopt import CostMatrix, CostSearchCV, MLflowTracker

METHODS = {
    "thresholding": {"n_trials": 50},
    "MetaCost": {"strategy": "metacost", "n_trials": 15},
    "MetaCost, tuned thresholds": {"strategy": "metacost", "thresholds": "solve", "n_trials": 15},
}
PUBLISHED = """Published costs per row, on other splits, so good to about ±0.1:
  5 to 1  scikit-learn's example: 0.836 at the default cut-off, 0.572 tuned
          mlr's tutorial: 0.898 at 0.5, 0.536 at the theoretical 1/6
  3 to 1  LMU Munich's lecture: 0.508 at the theoretical threshold, 0.458 at the empirical minimum"""

X = pd.read_csv(Path(__file__).parent / "data" / "german_credit.csv")
y = X.pop("risk")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

rows = []
for miss in (5, 3):
    costs = CostMatrix.binary(positive="bad", fn=miss, fp=1)
    for method, options in METHODS.items():
        name = f"German credit, {miss} to 1, {method}"
        print(f"\n{name}", flush=True)
        search = CostSearchCV(costs, tracking=MLflowTracker(run_name=name), random_state=0, **options)
        held_out = search.fit(X_train, y_train).evaluate(X_test, y_test)
        threshold = None  # Plain MetaCost has none.
        if search.thresholds_:
            threshold = search.thresholds_["bad"]
        rows.append(
            {
                "costs": f"{miss} to 1",
                "method": method,
                "estimated": search.estimated_cost_.value,
                "held out": held_out.cost,
                "no model": held_out.baseline_cost,
                "threshold": threshold,
                "pruned": sum(search.cv_results_["state"] == "pruned"),
            }
        )

print(f"\nCost per row\n{pd.DataFrame(rows).round(3).to_string(index=False, na_rep='-')}\n\n{PUBLISHED}")
