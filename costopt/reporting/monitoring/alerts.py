"""An alert, and how its harm sets its level."""

from typing import NamedTuple

OK = "ok"
LOOK = "look"
ACT = "act"
# A harm is a share: of the cost of the model's mistakes, or of a limit. docs/benchmarks.md says how these were set.
HARM_TO_LOOK = 0.02
HARM_TO_ACT = 0.03


class Alert(NamedTuple):
    """A change that chance does not explain, in the rows from the time `first` to the time `last`.

    It `is_current` unless later rows show that it is over. One that `may_be_sound` is as likely to come from a
    different population as from a fault, so it never calls for action.
    """

    column: str | None
    kind: str
    message: str
    harm: float
    first: float
    last: float
    is_current: bool
    may_be_sound: bool = False

    @property
    def level(self) -> str:
        """How urgent the harm makes it: "ok", "look" or "act"."""
        if self.harm < HARM_TO_LOOK:
            return OK
        if self.harm < HARM_TO_ACT or self.may_be_sound:
            return LOOK
        return ACT
