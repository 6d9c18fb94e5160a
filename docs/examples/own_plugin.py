"""A plugin with a tool, a stop gate, that gate's handler and a slash command."""

from attrs import frozen

import fc_agent
from fc_agent import Plugin, PluginContext, Running, SlashCommand, ToolContext
from fc_core import Policy
from fc_core.checkpoints import Some, Stopping, StoppingVerdict
from fc_core.payloads import Note, Reply, Request, Wording
from fc_core.verdicts import Ask, Continue, Pass


@frozen
class CountMarks(Request):
    type = "marks/count"


@frozen
class Marks(Reply, Note):
    type = "marks/counted"
    count: int

    def for_people(self) -> Wording:
        return Wording("marks", notice=f"{self.count} lines are marked XXX.", facts={"count": self.count})


@frozen
class MarkGate(Policy[None]):
    name = "marks"
    enabled: bool = True

    def stopping(self, own: None, at: Stopping) -> Some[StoppingVerdict]:
        if not self.enabled:
            return Pass()
        if at.reply is None:
            return Ask(CountMarks())
        if not isinstance(at.reply, Marks):
            raise RuntimeError("The marks could not be counted.")
        return at.reply, Continue("Resolve the lines marked XXX.") if at.reply.count else Pass()


async def marked_lines(context: PluginContext) -> str:
    printed: list[str] = []
    await context.run_process(["grep", "-rn", "XXX", "."], printed.append)
    return "".join(printed)


async def count_marks(request: CountMarks, context: PluginContext, effect: Running) -> Marks:
    return Marks(len((await marked_lines(context)).splitlines()))


@fc_agent.tool(read_only=True, title="question")
async def investigate(question: str, context: ToolContext) -> str:
    """Have a second agent read the code and answer a question."""
    return (await context.session.run_subagent(context.effect, question)).text


class MarkGuard(Plugin):
    def __init__(self) -> None:
        self.tools = [investigate]
        self.policies = [MarkGate()]
        self.request_handlers = {CountMarks: count_marks}

    def subagent_settings(self, context: PluginContext) -> dict[str, bool]:
        return {"marks.enabled": False}  # A subagent that only reads could never satisfy the gate.

    def slash_commands(self, context: PluginContext) -> list[SlashCommand]:
        return [SlashCommand("marks", "List the lines marked XXX", lambda _: marked_lines(context))]


if __name__ == "__main__":
    print(fc_agent.run("Finish the parser.", settings={"mode": "auto"}, plugins=[MarkGuard()]).text)
