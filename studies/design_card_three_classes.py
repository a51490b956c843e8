"""The design card on three classes: five of XGBoost's parameters and both thresholds, under both strategies.

python studies/design_card_three_classes.py
costopt ui
"""

import pandas as pd
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.datasets import make_classification

from costopt import CostMatrix, CostSearchCV

X, codes = make_classification(1500, 12, n_informative=6, n_classes=3, weights=[0.7, 0.22], flip_y=0.05, random_state=0)
y = pd.Series(codes, name="triage").map({0: "routine", 1: "urgent", 2: "emergency"})

costs = CostMatrix(
    [[0, 1, 3], [5, 0, 1], [25, 5, 0]],
    rows="true",
    classes=["routine", "urgent", "emergency"],
)
space = {
    "eta": FloatDistribution(0.1, 0.5, log=True),
    "max_depth": IntDistribution(2, 6),
    "gamma": FloatDistribution(0.001, 1, log=True),
    "lambda": FloatDistribution(0.3, 20, log=True),
    "class_weight_power": FloatDistribution(0, 1),  # It does the job of scale_pos_weight for more than two classes.
    # Three classes have two thresholds, and "routine" takes the remainder.
    "threshold_urgent": FloatDistribution(0.2, 0.5),
    "threshold_emergency": FloatDistribution(0.03, 0.15),
}
strategies = ["threshold", "metacost"]
search = CostSearchCV(
    costs, strategy=strategies, n_bags=5, search_space=space, search_rest=False, n_trials=30, random_state=0
)
search.fit(X, y)
