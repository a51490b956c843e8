"""The mean cost as a scikit-learn scorer."""

from typing import Any

from sklearn.utils.metadata_routing import MetadataRequest

from costopt.decisions.any_classifier import mean_cost
from costopt.decisions.costs.matrix import CostMatrix


class _CostScorer:
    """Scores a classifier by minus its mean cost.

    It is no product of `make_scorer`, which would hide X from the metric. Costs that differ by row are read from X.
    """

    def __init__(self, costs: CostMatrix) -> None:
        self._costs = costs
        self._wants_weights: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        return -mean_cost(y, estimator.predict(X), self._costs, X=X, sample_weight=sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> "_CostScorer":
        """Say whether scikit-learn's metadata routing is to pass it the weights, and under which name."""
        self._wants_weights = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="cost_scorer")
        request.score.add_request(param="sample_weight", alias=self._wants_weights)
        return request

    def _accept_sample_weight(self) -> bool:
        # For a single scorer, scikit-learn reads the signature of `__call__`. But it calls this private method on each
        # of a dict of scorers, so a weighted GridSearchCV would fail without it.
        return True

    def __repr__(self) -> str:
        return f"cost_scorer({self._costs!r})"


def cost_scorer(costs: CostMatrix) -> _CostScorer:
    """A scorer for `GridSearchCV` and `cross_val_score`.

    Parameters
    ----------
    costs : CostMatrix
        What each action costs for each true class.

    Returns
    -------
    scorer : callable
        It gives minus the mean cost per row of `predict`, and reads any cost columns from X.

    Examples
    --------
    >>> import costopt
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> costs = costopt.CostMatrix.binary(positive=1, fn=5, fp=1)
    >>> from sklearn.dummy import DummyClassifier
    >>> costopt.cost_scorer(costs)(DummyClassifier(strategy="constant", constant=1).fit(X, y), X[:2], [0, 1])
    -0.5
    """
    if not isinstance(costs, CostMatrix):
        raise TypeError(f"costs must be a CostMatrix, not {costs!r:.80}.")
    return _CostScorer(costs)
