"""Bank churn: losing a customer costs five times as much as a needless retention offer.

python studies/bank_churn.py path/to/Churn_Modelling.csv
"""

import argparse

import pandas as pd
from sklearn.model_selection import train_test_split

from costopt import CostMatrix, CostSearchCV

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="your copy of Churn_Modelling.csv")
X = pd.read_csv(parser.parse_args().path)
y = X.pop("Exited")
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

costs = CostMatrix.binary(positive=1, fn=5, fp=1)
search = CostSearchCV(costs, ignore=["RowNumber", "CustomerId", "Surname"], random_state=0).fit(X_train, y_train)
print(search.evaluate(X_test, y_test))
print(search.feature_importances_.nlargest(5).round(2).to_string())
search.best_estimator_.save("churn.costopt")
