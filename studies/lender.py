"""A lender, from a raw table to a model that passes review: a bounded gap, a regional limit and a letter.

python studies/lender.py

The loans are made up. docs/lender.md goes through the steps.
"""

from pathlib import Path

import pandas as pd

import costopt
from costopt import Column, CostMatrix, CostSearchCV, MaxRate, MinRatio

X = pd.read_csv(Path(__file__).parent / "data" / "loans.csv.gz")
y = X.pop("outcome")
past = X.applied < "2025-10"
recent = X.applied.between("2025-10", "2026")

# A default loses 60% of the loan, and a good loan turned away 8% in interest. A review costs 200 and gets it right.
costs = CostMatrix(
    {
        "repaid": {"approve": 0, "review": 200, "decline": Column("amount", times=0.08)},
        "default": {"approve": Column("amount", times=0.6), "review": 200, "decline": 0},
    },
    rows="true",
)
gap = MinRatio("approve", 0.85, by="age_group")
search = CostSearchCV(
    costs,
    constraints=[MaxRate("review", 0.1, per="region"), gap],
    time="applied",
    label_delay="30D",
    ignore=["loan_id", "region", "rule_said"],
    random_state=0,
).fit(X[past], y[past])
search.best_estimator_.save("lender.costopt")
model = costopt.load("lender.costopt")

table = costopt.compare({"today": "rule_said", "model": model}, X[recent], y[recent])
print("\nIs it better than today's rule?\n", table.round().to_string())

print("\nDo the limits hold?\n", costopt.evaluate(model, X[recent], y[recent], by="age_group"))
print("\nIs there a fairer model?\n", costopt.trade_off(search, gap, [0.7, 0.85, 0.9, 0.95]).round(2).to_string())

declined = X[recent][model.predict(X[recent]) == "decline"]
letters = model.reasons(declined.head(4), top=2, families={"Credit record": ["bureau_score", "late_payments"]})
print("\nThe letter\n", letters.round(2).to_string())
model.report("lender.html", X[recent], y[recent], incumbent="rule_said", by="age_group")
