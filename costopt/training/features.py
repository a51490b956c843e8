"""From a table's feature columns to one booster's matrix: the user's preprocessor, if any, and then the encoder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from costopt.decisions.tables import Table, as_table, column_names, has_names
from costopt.training.encoding import Encoder, Values, as_numbers, holds_numbers
from costopt.training.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """A fitted transformer, with the form of input that it was fitted on."""

    transformer: Any
    form: str  # "frame", "array" or "sparse"
    number_columns: tuple[int, ...]

    def prepare(self, table: Table, inputs: Inputs) -> Any:
        """JSON and CSV input lose their types on the way, and a transformer cannot be expected to mend them."""
        if self.form == "sparse":
            return table if sparse.issparse(table) else sparse.csr_matrix(table.to_numpy(float))
        frame = pd.DataFrame(table.toarray()) if sparse.issparse(table) else table
        frame = frame.set_axis(inputs.features, axis=1)
        for position, (name, column) in enumerate(list(frame.items())):
            if position in self.number_columns:
                if column.dtype.kind not in "biuf":
                    frame[name] = as_numbers(column, name)
            elif column.dtype == object or column.isna().all():
                frame[name] = column.astype(object).where(column.notna(), np.nan)
        return frame if self.form == "frame" else frame.to_numpy()


@dataclass(frozen=True, eq=False)
class Features:
    encoder: Encoder
    preprocessor: Preprocessor | None = None

    def transform(self, table: Table, inputs: Inputs) -> Values:
        if self.preprocessor is not None and table.shape[0]:
            table = as_table(self.preprocessor.transformer.transform(self.preprocessor.prepare(table, inputs)))
        elif self.preprocessor is not None:
            return np.empty((0, len(self.encoder.names)), np.float32)
        return self.encoder.transform(table)


def fit_preprocessed(
    transformer: Any, table: Table, labels: NDArray[Any], inputs: Inputs, seed: int
) -> tuple[Features, Values]:
    """Fit a copy of the transformer on these rows alone, and give their matrix.

    That comes from `fit_transform`, in which a target encoder keeps each row's own label out of its encoding.
    """
    from sklearn.base import clone

    fitted = clone(transformer)
    unseeded = [name for name, value in fitted.get_params().items() if name.endswith("random_state") and value is None]
    fitted.set_params(**dict.fromkeys(unseeded, seed))
    if isinstance(table, pd.DataFrame):
        numbers = tuple(position for position, (_, column) in enumerate(table.items()) if holds_numbers(column))
        preprocessor = Preprocessor(fitted, "frame" if inputs.named else "array", numbers)
    else:
        preprocessor = Preprocessor(fitted, "sparse", ())
    output = as_table(fitted.fit_transform(preprocessor.prepare(table, inputs), labels))
    if output.shape[0] != table.shape[0]:
        raise ValueError(
            f"The preprocessor turned {table.shape[0]} rows into {output.shape[0]}. It must keep them all."
        )
    encoder = Encoder.fit(output, _output_names(fitted, output, inputs))
    return Features(encoder, preprocessor), encoder.transform(output)


def _output_names(transformer: Any, output: Table, inputs: Inputs) -> list[str]:
    if not has_names(output):
        try:
            return [str(name) for name in transformer.get_feature_names_out(inputs.features if inputs.named else None)]
        except (AttributeError, ValueError):
            pass  # Naming outputs is optional for a transformer.
    return column_names(output)
