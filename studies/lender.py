"""A lender, from a raw table to reasons, a comparison with today's rule, segments and a capacity.

python studies/lender.py

The loans are made up. docs/lender.md goes through the steps.
"""

from pathlib import Path

import pandas as pd

import costopt
from costopt import Column, CostMatrix, CostSearchCV

X = pd.read_csv(Path(__file__).parent / "data" / "loans.csv.gz")
y = X.pop("outcome")
past, recent = X.applied < "2025-10", X.applied.between("2025-10", "2026")

# A default loses 60% of the loan, and a good loan turned away 8% in interest. A review costs 200 and gets it right.
costs = CostMatrix(
    {
        "repaid": {"approve": 0, "review": 200, "decline": Column("amount", times=0.08)},
        "default": {"approve": Column("amount", times=0.6), "review": 200, "decline": 0},
    },
    rows="true",
)
search = CostSearchCV(
    costs,
    constraints=[costopt.MaxRate("review", 0.1)],
    time="applied",
    label_delay="30D",
    ignore=["loan_id", "age_group", "rule_said"],
    random_state=0,
).fit(X[past], y[past])
search.best_estimator_.save("lender.costopt")
model = costopt.load("lender.costopt")

declined = X[recent][model.predict(X[recent]) == "decline"]
print("\nWhy this decision?\n", model.reasons(declined.head(3), top=2).round(2).to_string())

table = costopt.compare({"today": "rule_said", "model": model}, X[recent], y[recent])
print("\nIs it better than today's rule?\n", table.round().to_string())

evaluation = costopt.evaluate(model, X[recent], y[recent], by="age_group")
print("\nFor whom?\n", evaluation)
print("\nBy band of risk\n", evaluation.bands(5).round(2).to_string())
model.report("lender.html", X[recent], y[recent], incumbent="rule_said", by="age_group")

reviews = model.allocate(X[recent], {"review": 3}, per="applied") == "review"
print("\nThe most reviews on one day:", X[recent].applied[reviews].value_counts().max())
