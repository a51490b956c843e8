"""Where a logged model lies."""

from dataclasses import dataclass

from costopt.tracking.client.destination import Destination
from costopt.tracking.client.local_store import is_on_this_machine, path_of

# A models:/ URI does not say which server it is on, so those that this process gave out are remembered.
STORES: dict[str, str] = {}


@dataclass(frozen=True)
class LoggedModel:
    """It has a `model_id`, or on a server without logged models a `path` among its run's artifacts."""

    destination: Destination
    run_id: str
    location: str
    model_id: str | None
    path: str | None = None

    @property
    def uri(self) -> str:
        """A local path opens anywhere on this machine, where "models:/" would need the tracking URI to be set."""
        if not self.destination.is_remote:
            return path_of(self.location) if is_on_this_machine(self.location) else self.location
        uri = f"models:/{self.model_id}" if self.model_id else f"runs:/{self.run_id}/{self.path}"
        STORES[uri] = self.destination.uri
        return uri

    def register(self, name: str, alias: str | None) -> str:
        from costopt.tracking.models.model_uris import register  # A study may have ended without importing MLflow.

        return register(self, name, alias)
