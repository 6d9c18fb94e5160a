"""One prompt's updates, picked from all of an agent's."""

from collections.abc import Callable
from typing import Generic

from fc_agent.base.errors import SessionError
from fc_agent.runtime.results import Output, TurnResult
from fc_agent.runtime.updates import Observers, Status, Update, UpdateStream
from fc_core.events import Claimed, Discarded, Edited, Inserted, TurnEnded, TurnStarted
from fc_core.messages import UserMessage


class PromptFilter:
    """Passes on that the message was queued, and then its turn. What others queue meanwhile is not its business."""

    def __init__(self, message: UserMessage, pass_on: Callable[[Update], None]) -> None:
        self._message, self._pass_on = message, pass_on
        self._id = ""
        self._started: TurnStarted | None = None
        self._is_in_turn = False

    def observe(self, update: Update) -> None:
        if isinstance(update, Inserted) and update.item.message is self._message:
            self._id = update.item.id
            self._pass_on(update)
        elif isinstance(update, Inserted | Edited | Discarded | Status):
            return
        elif self._is_in_turn:
            self._is_in_turn = not isinstance(update, TurnEnded)
            self._pass_on(update)
        elif isinstance(update, TurnStarted):
            self._started = update  # Whose turn it is shows only with the next event.
        elif isinstance(update, Claimed) and self._id in update.ids and self._started:
            self._is_in_turn = True
            self._pass_on(self._started)
            self._pass_on(update)


class TurnStream(UpdateStream, Generic[Output]):
    """What `Agent.stream` gives: one prompt's updates, and then its result."""

    def __init__(self) -> None:
        super().__init__(Observers(), closed=False)
        self._outcome: TurnResult[Output] | BaseException | None = None

    @property
    def result(self) -> TurnResult[Output]:
        """There once the updates have ended, or the block has been left."""
        self.raise_failure()
        if not isinstance(self._outcome, TurnResult):
            raise SessionError("The turn has no result yet. Read its updates to the end first.")
        return self._outcome

    async def __anext__(self) -> Update:
        try:
            return await super().__anext__()
        except StopAsyncIteration:
            self.raise_failure()
            raise

    async def begun(self) -> None:
        """Until the prompt is in the journal. Raises what kept it out."""
        await self._await_news()
        self.raise_failure()

    def receive(self, update: Update) -> None:
        self._receive(update)

    def end(self, outcome: TurnResult[Output] | BaseException) -> None:
        self._outcome = outcome
        self.__exit__()

    def raise_failure(self) -> None:
        if isinstance(self._outcome, BaseException):
            raise self._outcome
