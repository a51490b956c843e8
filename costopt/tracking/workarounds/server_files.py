"""Files that a tracking server keeps, at an mlflow-artifacts: location.

Up to MLflow 3.6, a client looks for them on the process's global tracking URI, and not on its own.
"""

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository


def files_on_server(location: str, tracking_uri: str) -> ArtifactRepository:
    return get_artifact_repository(location, tracking_uri=tracking_uri)
