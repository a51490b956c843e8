"""How far inside its limit a measured share must be, so that the true share keeps the limit with some confidence.

`risk` is the accepted chance of being wrong, such as 0.05. Every function takes arrays too.
"""

from typing import Any

import numpy as np
from scipy.special import stdtrit

_MOST_DEGREES = 1e9  # It stands for infinitely many degrees of freedom, where Student's distribution is the normal one.
_NEARLY_NO_ROWS = 1e-9  # It stands for no rows, and gives a huge margin in place of a division by zero.


def standard_errors_for(risk: float, n_units: float) -> float:
    """The number of standard errors by which a mean of `n_units` exceeds its true value with the chance `risk`.

    It is a quantile of Student's distribution. For 0.05 and many units it is 1.645.
    """
    degrees_of_freedom = np.clip(n_units - 1, 1, _MOST_DEGREES)
    return stdtrit(degrees_of_freedom, 1 - risk)


def share_margin(limit: Any, sign: int, n_rows: Any, n_errors: float) -> Any:
    """How far chance may take a share of `n_rows` independent rows to the safe side, if the true share is at `limit`.

    `sign` is 1 for an upper limit and -1 for a lower one. `n_errors` is from `standard_errors_for`.

    By Cornish and Fisher's expansion, the quantile of a binomial share p at z standard errors is
    p + z √(p (1 − p) / n) + (z² − 1) (1 − 2p) / 6n. The last term is for the skew. Half a row is added to it, since
    counts are whole. Together those two may widen the margin, but never narrow it.
    """
    n_rows = np.maximum(n_rows, _NEARLY_NO_ROWS)
    standard_error = np.sqrt(limit * (1 - limit) / n_rows)
    rows_for_skew = -sign * (n_errors**2 - 1) * (1 - 2 * limit) / 6
    extra_rows = np.maximum(rows_for_skew + 0.5, 0)
    return n_errors * standard_error + extra_rows / n_rows


def log_ratio_variance(low: Any, high: Any, n_low: Any, n_high: Any) -> Any:
    """The variance of ln(low / high), for the rates of two groups with so many independent rows.

    A rate p of n rows has the variance p (1 − p) / n. Its logarithm has about that over p², and the groups' add up.
    """
    return ((1 - low) / (n_low * low) + (1 - high) / (n_high * high)).clip(0)
