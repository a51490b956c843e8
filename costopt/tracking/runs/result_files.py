"""A study's result as a folder of files, which can wait on disk for a server that is down."""

import json
from dataclasses import dataclass
from pathlib import Path

from costopt.tracking.runs.run_data import RunData


@dataclass(frozen=True)
class ResultFiles:
    folder: Path

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def model(self) -> Path:
        return self.artifacts / "model.costopt"

    @property
    def contents(self) -> Path:
        """Copied last, so that its presence in an outbox shows that the rest is whole."""
        return self.folder / "parcel.json"

    def run_data(self) -> RunData:
        return RunData(**json.loads(self.contents.read_text())["entries"])

    def trusted(self) -> list[str]:
        return json.loads(self.contents.read_text())["trusted"]
