"""From a file or a table to typed columns, folds and the matrix that XGBoost reads."""
