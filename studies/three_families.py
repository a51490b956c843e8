"""XGBoost, LightGBM and logistic regression on the same folds, side by side in MLflow. It needs `pip install lightgbm`.

python studies/three_families.py
"""

from pathlib import Path

import pandas as pd
from lightgbm import LGBMClassifier
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import costopt

X = pd.read_csv(Path(__file__).parent / "data" / "german_credit.csv")
y = X.pop("risk")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
costs = costopt.CostMatrix.binary(positive="bad", fn=5, fp=1)

categories = (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category"))
linear = make_pipeline(make_column_transformer(categories, remainder=StandardScaler()), LogisticRegression())
families = {
    "XGBoost": {},
    "LightGBM": {
        "estimator": LGBMClassifier(verbose=-1),
        "search_space": {
            "estimator__num_leaves": IntDistribution(2, 64, log=True),
            "estimator__learning_rate": FloatDistribution(0.01, 0.3, log=True),
            "estimator__colsample_bytree": FloatDistribution(0.2, 1),
        },
    },
    "logistic regression": {"estimator": linear, "refit": "single"},
}

searches = {}
for name, options in families.items():
    tracker = costopt.MLflowTracker(experiment="three families", run_name=name)
    search = costopt.CostSearchCV(costs, n_trials=25, tracking=tracker, random_state=0, verbose=0, **options)
    searches[name] = search.fit(X_train, y_train)
    print(f"{name}: expect {search.estimated_cost_}")

chosen = min(searches, key=lambda name: searches[name].estimated_cost_.value)
print(f"\nThe lowest estimate is that of {chosen}. On the held-out rows:\n{searches[chosen].evaluate(X_test, y_test)}")
print("\nCompare the three with: costopt ui")
