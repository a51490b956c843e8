"""A study's result as a folder of files, which can wait on disk for a server that is down."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from costopt.model.model_file import types_to_trust, write_model
from costopt.reporting.decided_rows import scored
from costopt.reporting.evaluation import Evaluation
from costopt.search.result import StudyResult
from costopt.tracking.runs.describing import of_result
from costopt.tracking.runs.run_data import BEST_TRIAL, MODEL_MARK, RunData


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
        data = RunData(**json.loads(self.contents.read_text())["entries"])
        # A result that an earlier release left waiting may name only the chosen trial.
        data.tags.setdefault(MODEL_MARK, f"trial {data.tags[BEST_TRIAL]}")
        return data

    def trusted(self) -> list[str]:
        return json.loads(self.contents.read_text())["trusted"]


def write_model_files(result: StudyResult, files: ResultFiles) -> None:
    write_model(result.model, files.model)
    (files.artifacts / "best_params.json").write_text(json.dumps(result.params, indent=1))
    (files.artifacts / "schema.json").write_text(result.model.schema_table.to_json(orient="index", indent=1))
    files.contents.write_text(
        json.dumps({"entries": asdict(of_result(result)), "trusted": types_to_trust(files.model)})
    )


def write_report_files(result: StudyResult, files: ResultFiles, name: str) -> None:
    # Matplotlib takes half a second to import, and a study that fails has no use for it.
    from costopt.reporting.report import report_of

    page, figures = report_of(result, Evaluation(scored(result).named), name)
    (files.artifacts / "plots").mkdir(parents=True)
    for plot, picture in figures.items():
        (files.artifacts / "plots" / f"{plot}.svg").write_bytes(picture)
    (files.artifacts / "report.html").write_text(page, encoding="utf-8")
