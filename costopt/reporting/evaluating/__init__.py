"""The numbers behind an `Evaluation`: its figures, its rivals, and its tables by segment and by band of risk."""
