"""Writing a study's result as files."""

import json
from dataclasses import asdict

from costopt.model.file.model_file import types_to_trust, write_model
from costopt.reporting.evaluation import summarise
from costopt.reporting.scored import scored
from costopt.search.result import StudyResult
from costopt.tracking.runs.describing import of_result
from costopt.tracking.runs.result_files import ResultFiles


def write_model_files(result: StudyResult, files: ResultFiles) -> None:
    write_model(result.model, files.model)
    (files.artifacts / "best_params.json").write_text(json.dumps(result.params, indent=1))
    (files.artifacts / "schema.json").write_text(result.model.schema_table.to_json(orient="index", indent=1))
    files.contents.write_text(
        json.dumps({"entries": asdict(of_result(result)), "trusted": types_to_trust(files.model)})
    )


def write_report_files(result: StudyResult, files: ResultFiles, name: str) -> None:
    # Matplotlib takes half a second to import, and a study that fails has no use for it.
    from costopt.reporting.plots.drawing import fix_layout, render
    from costopt.reporting.report import draw_all, findings_for, report_html

    evaluation = summarise(scored(result).named)
    figures = draw_all(result, evaluation, findings := findings_for(evaluation))
    (files.artifacts / "plots").mkdir()
    for plot, canvas in figures.items():
        fix_layout(canvas)
        (files.artifacts / "plots" / f"{plot}.png").write_bytes(render(canvas, "png"))
    page = report_html(result, evaluation, findings, figures, name)
    (files.artifacts / "report.html").write_text(page, encoding="utf-8")
