"""The parts of an `Evaluation`: its rivals, its tables by segment and by band of risk, and its text."""
