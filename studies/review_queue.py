"""Approve, review or decline a loan, with costs that grow with its amount and underwriters for one loan in ten.

python studies/review_queue.py
"""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from costopt import Column, CostMatrix, CostSearchCV, MaxRate

X = pd.read_csv(Path(__file__).parent / "data" / "german_credit.csv")
y = X.pop("risk")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

# A default loses half the loan, and a good loan turned away loses 10% in interest. A review costs 50 and gets it right.
costs = CostMatrix(
    {
        "good": {"approve": 0, "review": 50, "decline": Column("amount", times=0.1)},
        "bad": {"approve": Column("amount", times=0.5), "review": 50, "decline": 0},
    },
    rows="true",
)
search = CostSearchCV(costs, constraints=[MaxRate("review", 0.1)], n_trials=30, random_state=0).fit(X_train, y_train)
print(search.evaluate(X_test, y_test))

# The constraint holds on average. Underwriters have three slots each day, and never a fourth.
batch = X_test.assign(day=[f"day {row // 30 + 1:02}" for row in range(len(X_test))])
decisions = pd.DataFrame(
    {"predict": search.predict(batch), "allocate": search.allocate(batch, {"review": 3}, per="day")}
)
print("\nReviews by day\n", (decisions == "review").groupby(batch["day"].to_numpy()).sum())

expected = search.expected_costs(batch)
worth = expected[["approve", "decline"]].min(axis=1) - expected["review"]
queue = batch.assign(review_saves=worth.round())[decisions["allocate"].to_numpy() == "review"]
print("\nThe first day's queue\n", queue[queue["day"] == "day 01"][["amount", "months", "review_saves"]])
