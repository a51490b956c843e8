"""What a member of a model must be able to do, whichever library trained it."""

from typing import Any

from costopt._base.arrays import Floats
from costopt.data.features.encoding import Values
from costopt.model.transformer_file import dump_transformer


class Predictor:
    def margins(self, values: Values) -> Floats:
        """Rows by classes."""
        raise NotImplementedError

    @property
    def title(self) -> str:
        return type(self).__name__

    def input_for(self, values: Values) -> Any:
        """The matrix in the form that its library gets."""
        return values

    @property
    def estimators(self) -> list[Any]:
        """The scikit-learn estimators that it holds."""
        return []

    def importances(self) -> dict[int, float] | None:
        """By column of its matrix, if it has any."""
        return None

    def saved(self) -> tuple[str, bytes, dict[str, Any]]:
        """Its file's name, with {} for its number, that file's content, and its own entries in the model's JSON."""
        return "predictor-{}.skops", dump_transformer(self, "predictor"), {}
