"""One trial: its settings, its folds and its pruning."""
