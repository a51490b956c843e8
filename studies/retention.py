"""Whom to send a retention offer, and how low its take-up can be before the campaign loses money.

python studies/retention.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from costopt import CostMatrix, CostSearchCV, Formula, sensitivity

X = pd.read_csv(Path(__file__).parent / "data" / "customers.csv.gz")
y = X.pop("outcome")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)

# Every call costs money. Those who would have stayed all take the discount. Of those who would have left, some do.
costs = CostMatrix(
    {
        "stays": {"no offer": 0, "offer": Formula("call + discount")},
        "leaves": {"no offer": 0, "offer": Formula("call - take_up * (value - discount)")},
    },
    rows="true",
    assume={"call": 10, "discount": (40, 50, 70), "take_up": (0.05, 0.3, 0.5)},
)
search = CostSearchCV(costs, n_trials=20, random_state=0).fit(X_train, y_train)
print(search.evaluate(X_test, y_test))

table = sensitivity(search, X_test, y_test, incumbent=["no offer"] * len(y_test))
take_up = table[table.assumption == "take_up"]
print(f"\n{take_up.round(2).to_string(index=False)}")
print(f"\nThe campaign breaks even at a take-up of {np.interp(0, take_up.saving, take_up.value):.1%}.")
print(f"From {np.interp(0, take_up.saving_low, take_up.value):.1%}, the whole of the saving's interval is above zero.")

search.report("retention.html", X_test, y_test, by="contract")
print("retention.html says the same to finance, and which take-up to decide by.")
