"""`costopt.load`. MLflow is imported only for one of its own URIs."""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from costopt.api.cost_model import CostModel
from costopt.model.file.model_file import read_model
from costopt.tracking.models.served_spec import FILE_IN_FOLDER


def load(
    path: str | os.PathLike[str], trusted: Collection[str | type] | None = None, tracking: str | None = None
) -> CostModel:
    """Open a saved, logged or registered model. No code from it is run.

    Parameters
    ----------
    path : str or path
        A file that `CostModel.save` wrote, a search's `model_uri_`, "models:/NAME/VERSION" or "models:/NAME@ALIAS".
    trusted : list of types or of their full names, optional
        A preprocessor or companion with types that skops does not trust by default loads only if they are named here.
    tracking : str, optional
        The tracking URI in which to look a "models:/" URI up. By default the one that you have set, or else the one
        that a study of this process logged it to, or else `mlruns/mlflow.db`.

    Returns
    -------
    model : CostModel
        It decides as the saved one did.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> search = costopt.CostSearchCV(costs, n_trials=3, tracking=False, verbose=0, random_state=0).fit(X, y)
    >>> search.best_estimator_.save("model.costopt")
    >>> bool((costopt.load("model.costopt").predict(X) == search.predict(X)).all())
    True
    """
    if isinstance(path, str) and path.startswith(("models:/", "runs:/")):
        from costopt.tracking.models.model_uris import fetch

        with tempfile.TemporaryDirectory() as scratch:
            return CostModel(read_model(fetch(path, tracking, scratch), trusted))
    is_logged = (Path(path) / "MLmodel").exists()
    return CostModel(read_model(Path(path) / FILE_IN_FOLDER if is_logged else path, trusted))
