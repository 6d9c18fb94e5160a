"""A stop gate that has a reviewer read the answer of any turn that changed files, twice at most."""

from attrs import frozen

import fc_agent
from fc_core import Policy, State
from fc_core.checkpoints import Stopping, StoppingVerdict
from fc_core.events import Continued, Event, TurnStarted
from fc_core.payloads import Reply, Request
from fc_core.verdicts import Ask, Continue, End, Pass


@frozen
class Review(Request):
    type = "review/request"
    answer: str


@frozen
class Reviewed(Reply):
    type = "review/reply"
    complaint: str = ""


@frozen
class ReviewGate(Policy[int]):
    """Its state is the number of steps that it has forced in this turn."""

    name = "review"
    max_rounds: int = 2

    def initial(self) -> int:
        return 0

    def fold(self, own: int, event: Event, state: State) -> int:
        if isinstance(event, TurnStarted):
            return 0
        return own + 1 if event == Continued(self.name) else own

    def stopping(self, own: int, at: Stopping) -> StoppingVerdict:
        match at.reply:
            case None if at.state.turn.files_changed:
                return Ask(Review(at.state.turn.text))
            case Reviewed(complaint) if complaint:
                return Continue(complaint) if own < self.max_rounds else End("unverified", complaint)
            case None | Reviewed():
                return Pass()
            case _:
                return End("unverified", "The reviewer gave no answer.")


class Reviewer(fc_agent.Plugin):
    policies = (ReviewGate(),)

    async def perform(self, request: Request, agent: fc_agent.Agent) -> Reply | None:
        if isinstance(request, Review):
            return Reviewed("" if "tested" in request.answer else "Say how you tested it.")
        return None


if __name__ == "__main__":
    print(fc_agent.run("Add a .gitignore.", settings={"mode": "auto"}, plugins=[Reviewer()]).text)
