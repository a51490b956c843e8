"""A study's result as a folder of files, which can wait on disk for a server that is down."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from costopt.model.model_file import types_to_trust, write_model
from costopt.reporting.decided_rows import scored
from costopt.reporting.evaluation import Evaluation
from costopt.search.result import StudyResult
from costopt.tracking.old_runs import upgraded_result
from costopt.tracking.runs.result_description import describe_result
from costopt.tracking.runs.run_data import RunData


@dataclass(frozen=True)
class ResultFiles:
    """A folder that holds all that MLflow is to get of one result. It need not exist yet."""

    folder: Path

    @property
    def artifacts(self) -> Path:
        """The files that are uploaded to the parent run."""
        return self.folder / "artifacts"

    @property
    def model(self) -> Path:
        return self.artifacts / "model.costopt"

    @property
    def contents(self) -> Path:
        """The file with the result's params, metrics and tags, and with the types that its model must trust."""
        return self.folder / "parcel.json"

    @property
    def has_result(self) -> bool:
        """Whether there is a whole result here. `contents` is written after the model, and copied after all else."""
        return self.contents.exists()

    def run_data(self) -> RunData:
        entries = json.loads(self.contents.read_text())["entries"]
        return upgraded_result(RunData(**entries))

    def trusted(self) -> list[str]:
        return json.loads(self.contents.read_text())["trusted"]

    def copy_to(self, target: "ResultFiles") -> None:
        """Put this result in place of whatever `target` holds."""
        target.delete()
        shutil.copytree(self.artifacts, target.artifacts)
        shutil.copy(self.contents, target.contents)

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def write_model_files(result: StudyResult, files: ResultFiles) -> None:
    """Write the saved model, its settings and its schema, and last the `contents`."""
    write_model(result.model, files.model)
    (files.artifacts / "best_params.json").write_text(json.dumps(result.params, indent=1))
    (files.artifacts / "schema.json").write_text(result.model.schema_table.to_json(orient="index", indent=1))
    contents = {"entries": asdict(describe_result(result)), "trusted": types_to_trust(files.model)}
    files.contents.write_text(json.dumps(contents))


def write_report_files(result: StudyResult, files: ResultFiles, name: str) -> None:
    """Write the report, with `name` as its title, and each of its plots as a file too."""
    # Matplotlib takes half a second to import, and a study that fails has no use for it.
    from costopt.reporting.report import report_of

    page, figures = report_of(result, Evaluation(scored(result).named), name)
    (files.artifacts / "plots").mkdir(parents=True)
    for plot, picture in figures.items():
        (files.artifacts / "plots" / f"{plot}.svg").write_bytes(picture)
    (files.artifacts / "report.html").write_text(page, encoding="utf-8")
