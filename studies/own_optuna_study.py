"""costopt as a plugin in an Optuna study of your own.

python studies/own_optuna_study.py
"""

from pathlib import Path

import optuna
import pandas as pd
from sklearn.model_selection import train_test_split

import costopt

X = pd.read_csv(Path(__file__).parent / "data" / "german_credit.csv")
y = X.pop("risk")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

objective = costopt.CostObjective(X_train, y_train, costopt.CostMatrix.binary(positive="bad", fn=5, fp=1))
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=costopt.FoldPruner())
with costopt.MLflowTracker(run_name="my own study") as tracker:
    study.optimize(objective, n_trials=30, callbacks=[tracker])

print("Estimated cost per row:", objective.estimated_cost(study))
print(costopt.evaluate(objective.best_model(study), X_test, y_test))
