"""Five of XGBoost's parameters and the threshold, searched together: MetaCost against thresholding.

python studies/design_card.py
costopt ui
"""

from pathlib import Path

import pandas as pd
from optuna.distributions import FloatDistribution, IntDistribution

from costopt import CostMatrix, CostSearchCV

X = pd.read_csv(Path(__file__).parent / "data" / "german_credit.csv")
y = X.pop("risk")

space = {
    "eta": FloatDistribution(0.05, 0.5, log=True),
    "max_depth": IntDistribution(2, 8),
    "gamma": FloatDistribution(0.001, 1, log=True),
    "lambda": FloatDistribution(0.3, 20, log=True),
    "scale_pos_weight": FloatDistribution(1, 5),
    "threshold_bad": FloatDistribution(0.1, 0.4),  # Two classes have one threshold, and g classes g − 1.
}
costs = CostMatrix.binary(positive="bad", fn=5, fp=1)
strategies = ["threshold", "metacost"]
CostSearchCV(costs, strategy=strategies, search_space=space, search_rest=False, n_trials=30, random_state=0).fit(X, y)
