"""A study's result as a folder of files, which can wait on disk for a server that is down."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from costopt.model.file.model_file import types_to_trust, write_model
from costopt.reporting.evaluation import summarise
from costopt.reporting.scored import scored
from costopt.search.result import StudyResult
from costopt.tracking.runs import run_data
from costopt.tracking.runs.run_data import RunData

MODEL_FILE = "model.costopt"


@dataclass(frozen=True)
class ResultFiles:
    folder: Path

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def contents(self) -> Path:
        """Written last, so that its presence shows that the rest is whole."""
        return self.folder / "parcel.json"

    def write(self, result: StudyResult, name: str) -> None:
        # Matplotlib takes half a second to import, and a study that fails has no use for it.
        from costopt.reporting.plots.drawing import fix_layout, render
        from costopt.reporting.report import draw_all, findings_for, report_html

        write_model(result.model, self.artifacts / MODEL_FILE)
        (self.artifacts / "best_params.json").write_text(json.dumps(result.params, indent=1))
        (self.artifacts / "schema.json").write_text(result.model.schema_table.to_json(orient="index", indent=1))
        evaluation = summarise(scored(result).named)
        figures = draw_all(result, evaluation, findings := findings_for(evaluation))
        (self.artifacts / "plots").mkdir()
        for plot, canvas in figures.items():
            fix_layout(canvas)
            (self.artifacts / "plots" / f"{plot}.png").write_bytes(render(canvas, "png"))
        (self.artifacts / "report.html").write_text(
            report_html(result, evaluation, findings, figures, name), encoding="utf-8"
        )
        stored = {"entries": asdict(run_data.of_result(result)), "trusted": types_to_trust(self.artifacts / MODEL_FILE)}
        self.contents.write_text(json.dumps(stored))

    def run_data(self) -> RunData:
        return RunData(**json.loads(self.contents.read_text())["entries"])

    def trusted(self) -> list[str]:
        return json.loads(self.contents.read_text())["trusted"]
