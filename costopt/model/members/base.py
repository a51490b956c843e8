"""What a member of a model must be able to do, whichever library trained it."""

from typing import Any, NamedTuple

from costopt._base.arrays import Floats
from costopt.data.features.encoding import Values
from costopt.model.transformer_file import dump_transformer


class SavedPredictor(NamedTuple):
    """A predictor as a model's file holds it. `file_name` has {} for its number, and `entries` go in the JSON."""

    file_name: str
    content: bytes
    entries: dict[str, Any]


class Predictor:
    """A trained model that gives each row a margin for each class."""

    def margins(self, values: Values) -> Floats:
        """The scores before any calibration, as rows by classes."""
        raise NotImplementedError

    @property
    def title(self) -> str:
        """Its name in messages and reports."""
        return type(self).__name__

    def input_for(self, values: Values) -> Any:
        """The matrix in the form that its library gets."""
        return values

    @property
    def estimators(self) -> list[Any]:
        """The scikit-learn estimators that it holds."""
        return []

    def importances(self) -> dict[int, float] | None:
        """How much it uses each column of its matrix, or None if it cannot tell."""
        return None

    def saved(self) -> SavedPredictor:
        return SavedPredictor("predictor-{}.skops", dump_transformer(self, "predictor"), {})
