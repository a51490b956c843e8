"""Samples of rows that keep the rare classes."""

import numpy as np

from costopt._base.arrays import Floats, Ints


def class_quotas(counts: Ints, n_rows: int) -> Ints:
    """How many rows to take of each class: the same number, but all of a class that has fewer, and at least one."""
    quotas = np.zeros_like(counts)
    n_left = n_rows
    for n_served, position in enumerate(np.argsort(counts, kind="stable")):
        quotas[position] = min(counts[position], max(n_left // (len(counts) - n_served), 1))
        n_left -= quotas[position]
    return quotas


def sample_by_class(y: Ints, n_rows: int, seed: int) -> tuple[Ints, Floats]:
    """The positions of about `n_rows` rows, in order, and how many rows each one stands for."""
    counts = np.bincount(y)
    random = np.random.default_rng(seed)
    quotas = class_quotas(counts, n_rows)
    drawn = [random.choice(np.flatnonzero(y == label), quota, replace=False) for label, quota in enumerate(quotas)]
    kept = np.sort(np.concatenate(drawn))
    return kept, (counts / np.maximum(quotas, 1))[y[kept]]
