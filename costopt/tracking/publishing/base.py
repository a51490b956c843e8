"""What a study's logger needs of whatever writes its runs."""

from dataclasses import dataclass
from typing import Any, Protocol

from costopt.tracking.client.destination import Destination
from costopt.tracking.models.logged_model import LoggedModel


@dataclass(frozen=True)
class Standing:
    """Of the parent run, as last seen. `failure` says why no more is written, and only the user can mend a refusal."""

    failure: str | None = None
    is_refused: bool = False
    run_id: str | None = None
    status: str | None = None
    published: str | None = None
    model: LoggedModel | None = None


class Publisher(Protocol):
    """All that goes in or comes out is plain data."""

    def start(self, destination: Destination, key: str, name: str, is_patient: bool) -> None: ...

    def send(self, step: str, *arguments: Any) -> Standing:
        """Have this method of `RunWriter` called in its turn."""

    def wait(self) -> Standing:
        """Until every step is done, or one has failed or stalled."""

    def close(self) -> None: ...
