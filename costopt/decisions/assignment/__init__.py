"""Solvers that give each row an action within the actions' capacities. They know only arrays."""
