"""Three classes: triage on generated patients, where sending an emergency home is by far the worst mistake.

python studies/multiclass.py
"""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

from costopt import CostMatrix, CostSearchCV

X, codes = make_classification(3000, 12, n_informative=6, n_classes=3, weights=[0.7, 0.22], flip_y=0.05, random_state=0)
y = np.array(["routine", "urgent", "emergency"])[codes]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

costs = CostMatrix(
    {
        "routine": {"routine": 0, "urgent": 1, "emergency": 3},
        "urgent": {"routine": 5, "urgent": 0, "emergency": 1},
        "emergency": {"routine": 25, "urgent": 5, "emergency": 0},
    },
    rows="true",
)
search = CostSearchCV(costs, n_trials=30, random_state=0).fit(X_train, y_train)
print(search.evaluate(X_test, y_test))
