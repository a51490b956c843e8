"""Signs that rows are not new, so that a cost measured on them would be too low."""

import warnings
from collections.abc import Iterable


def warned(cautions: Iterable[str]) -> tuple[str, ...]:
    """Warn of each, and give them back for the summary and the report."""
    cautions = tuple(cautions)
    for caution in cautions:
        warnings.warn(caution, stacklevel=3)
    return cautions
