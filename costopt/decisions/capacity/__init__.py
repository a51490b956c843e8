"""Deciding a batch within a hard capacity."""
