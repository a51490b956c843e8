"""Which support tickets should go straight to a senior agent, from their notes and product codes, and why.

python studies/tickets.py
"""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from costopt import CostMatrix, CostSearchCV

X = pd.read_csv(Path(__file__).parent / "data" / "tickets.csv.gz")
y = X.pop("outcome")
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# A missed escalation costs 90. A senior agent's time on a ticket that would have settled costs 12.
costs = CostMatrix.binary(positive="escalates", fn=90, fp=12)
search = CostSearchCV(costs, random_state=0).fit(X_train, y_train)
print(search.derived_.head(5))
print(search.evaluate(X_test, y_test))

ticket = {"note": "The battery gets hot. THIRD time asking!", "product": 40_013, "orders": 4, "contacts": 3}
print(search.predict(ticket))
print(search.reasons(ticket, top=2).T)
