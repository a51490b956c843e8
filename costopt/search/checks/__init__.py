"""Checks on a study's limits, thresholds and dates, which end in a caution for the user."""
