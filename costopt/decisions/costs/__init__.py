"""What each decision costs, as the user states it."""
