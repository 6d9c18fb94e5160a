"""Tells the model the date when a turn begins on another day than the one it knows from the project snapshot."""

from datetime import UTC, datetime

from attrs import evolve, frozen

from fc_core.checkpoints import TurnStart
from fc_core.events import Event, Invalidated, Reminded, Seeded, TurnStarted
from fc_core.messages import UserMessage
from fc_core.policy import Policy, set_by_host
from fc_core.state import State
from fc_core.verdicts import Pass, Remind


@frozen
class Days:
    """Days since 1970: that of the snapshot, the last that the model was told of, and that of the running turn."""

    has_snapshot: bool = False
    first: int | None = None
    known: int | None = None
    today: int = 0


@frozen(kw_only=True)
class Calendar(Policy[Days]):
    name = "calendar"
    folds = (Seeded, TurnStarted, Reminded, Invalidated)
    utc_offset_s: int = set_by_host(0)

    def initial(self) -> Days:
        return Days()

    def fold(self, own: Days, event: Event, state: State) -> Days:
        match event:
            case Seeded():
                return Days(any(isinstance(each, UserMessage) and each.source == "snapshot" for each in event.messages))
            case TurnStarted() if own.has_snapshot:
                today = int((event.at + self.utc_offset_s) // 86_400)
                return Days(True, today, today, today) if own.first is None else evolve(own, today=today)
            case Reminded(source=self.name):
                return evolve(own, known=own.today)
            case Invalidated(cause="compaction"):
                return evolve(own, known=own.first)
            case _:
                return own

    def turn_start(self, own: Days, at: TurnStart) -> Pass | Remind:
        if own.known in (None, own.today):
            return Pass()
        today = datetime.fromtimestamp(own.today * 86_400, UTC)
        return Remind(f"Today is {today:%Y-%m-%d}. Files may have changed since the earlier messages.")
