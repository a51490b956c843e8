"""What does each extra point of recall cost? Cost against recall as a Pareto front, drawn in pareto_front.png.

python studies/pareto_front.py
"""

from pathlib import Path

import optuna
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import train_test_split

import costopt

X = pd.read_csv(Path(__file__).parent / "data" / "german_credit.csv")
y = X.pop("risk")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

# The sampler proposes the threshold, so that trials differ in how cautious they are.
costs = costopt.CostMatrix.binary(positive="bad", fn=3, fp=1)
objective = costopt.CostObjective(X_train, y_train, costs, thresholds="sample")
optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(directions=["minimize", "maximize"], sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(lambda trial: (objective(trial), trial.user_attrs["recall"]["bad"]), n_trials=40)

trials = pd.DataFrame([trial.values for trial in study.trials], columns=["cost", "recall"])
front = trials.loc[[trial.number for trial in study.best_trials]].sort_values("recall")
figure = Figure()
axes = figure.subplots()
axes.plot(trials.recall, trials.cost, ".", color="grey", label="trials")
axes.plot(front.recall, front.cost, "o-", drawstyle="steps-pre", label="Pareto front")
axes.set(xlabel="Recall of bad loans", ylabel="Cross-validated cost per row")
axes.legend()
figure.savefig("pareto_front.png")

chosen = front[front.recall >= 0.9].cost.idxmin()
print(front, f"\n\nTrial {chosen} is the cheapest that catches 90% of bad loans. On new rows:")
print(costopt.evaluate(objective.best_model(study, chosen), X_test, y_test))
