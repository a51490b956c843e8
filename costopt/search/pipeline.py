"""The two steps on either side of a study's trials. `StudyRun.run` joins them.

preparing.py:   table → schema → units → folds
concluding.py:  candidates → blend → rule → model
"""

from collections.abc import Sequence
from dataclasses import dataclass

from optuna.trial import FrozenTrial

from costopt.data.dataset import Dataset
from costopt.data.schema.schema import Schema
from costopt.search.concluding import conclude
from costopt.search.config import Config
from costopt.search.final.blend import Candidate
from costopt.search.preparing import Setup, prepare
from costopt.search.result import StudyResult
from costopt.search.storage.records import Complete


@dataclass(frozen=True, eq=False)
class Source:
    """The rows that a study searches on. For a table on Dask they are a sample, and a subclass concludes the study."""

    data: Dataset
    config: Config
    schema: Schema | None = None

    def prepare(self, seed: int) -> Setup:
        """Settle all that the trials share."""
        return prepare(self.data, self.config, seed, self.schema)

    def conclude(
        self, setup: Setup, trials: list[FrozenTrial], ranked: Sequence[Complete], candidates: Sequence[Candidate]
    ) -> StudyResult:
        """Make the winner's model, and estimate its cost."""
        return conclude(setup, trials, ranked, candidates)

    def warn_of_interruption(self) -> None:
        """Warn if a model that is made after Ctrl-C lacks some rows. Here it has them all, so nothing is said."""
