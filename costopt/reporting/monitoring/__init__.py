"""A model at work: whether its input looks as it did, and what it costs once outcomes are known."""
