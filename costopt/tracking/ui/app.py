"""MLflow's own app, as `costopt ui` serves it: with a few lines that keep a view through a reload and Back.

MLflow's UI applies a saved view once, and from then on takes its columns from the browser's local storage.
"""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

VIEWS = "COSTOPT_UI_VIEWS"
_SCRIPT = """<script>(function keep() {
  const view = %s[(location.hash.match(/viewStateShareKey=([\\w-]+)/) || [])[1]];
  const key = view && `MLflowLocalStorage-1.1-ExperimentPage-["${view.experiment}"]-ReactComponentState`;
  if (view) localStorage.setItem(key, JSON.stringify(view.state));
  window.onhashchange = keep;
})()</script>"""


def create_app() -> Any:
    from flask import request
    from mlflow.server import app

    script = _SCRIPT % json.dumps(json.loads(os.environ.get(VIEWS, "{}"))).replace("<", "\\u003c")

    @app.before_request
    def index() -> Any:
        if request.path != "/":
            return None
        page = Path(app.static_folder, "index.html").read_text(encoding="utf-8")
        return page.replace("</head>", f"{script}</head>", 1), {"Cache-Control": "no-store"}

    if find_spec("mlflow.server.fastapi_app") is None:
        return app
    from mlflow.server.fastapi_app import app as wrapped

    return wrapped
