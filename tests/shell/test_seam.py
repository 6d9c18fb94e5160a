"""Built-in features are plugins like any other, and nothing follows from a tool's name."""

import pytest
from attrs import frozen

from fc_agent import Frame, Plugin, SlashCommand, Tool, ToolContext, tool
from fc_agent.cli.terminal import slash
from fc_agent.harness.features import FEATURES, new_features
from fc_agent.runtime.agent import session_of
from fc_core import Policy
from fc_core.config import ToolSpec
from fc_core.events import Reminded, ToolFinished
from fc_core.outcomes import ToolDone
from fc_core.payloads import Note, Reply, Request, Wording
from fc_core.policies import Access
from fc_core.testing import call
from fc_core.verdicts import Ask, Continue, Pass
from support.embedding import Model, agent_for, harness_for, seen

pytestmark = pytest.mark.anyio


@frozen
class CountTickets(Request):
    type = "tickets/count"


@frozen
class OpenTickets(Reply, Note):
    type = "tickets/open"
    count: int

    def for_people(self):
        return Wording("tickets", notice=f"{self.count} tickets are open.")


@frozen
class TicketGate(Policy):
    name = "tickets"
    allowed: int = 5

    def stopping(self, own, at):
        if at.reply is None:
            return Ask(CountTickets())
        return at.reply, Continue("Close your tickets.") if at.reply.count > self.allowed else Pass()


class Tickets(Plugin):
    policies = (TicketGate(),)

    def __init__(self):
        self.open = ["leak"]
        self.request_handlers = {CountTickets: self._count}

        @tool
        def close_ticket(name: str) -> str:
            self.open.remove(name)
            return "Closed."

        self.tools = (close_ticket,)

    async def _count(self, request, context, effect):
        return OpenTickets(len(self.open))

    def slash_commands(self, context):
        allowed = context.setting("tickets.allowed")
        return [SlashCommand("tickets", "List them", lambda _: f"{self.open} of {allowed}")]


@pytest.mark.parametrize("is_built_in", [True, False])
async def test_a_feature_is_one_class_and_one_line(tmp_path, monkeypatch, is_built_in):
    if is_built_in:
        monkeypatch.setattr("fc_agent.harness.features.FEATURES", [*FEATURES, Tickets])
        monkeypatch.setattr("fc_agent.harness.assembly._FEATURES", new_features())  # As an import would have.
    model = Model("Done.", call("close_ticket", name="leak"), "Now done.")
    async with agent_for(tmp_path, model, {"tickets.allowed": 0}, plugins=[] if is_built_in else [Tickets()]) as agent:
        command = slash.of_plugins(session_of(agent).context)["tickets"]
        assert await slash.text_from(command, "") == "['leak'] of 0"
        result = await agent.run("Go.")
        assert await slash.text_from(command, "") == "[] of 0"
    assert (result.stop_reason, result.text, agent.warnings) == ("completed", "Now done.", ())
    notices = [each.text for each in seen(agent, Frame) if each.kind == "notice"]
    assert notices == ["1 tickets are open.", "0 tickets are open."]


async def test_a_hosts_tool_named_bash_is_not_taken_to_be_sandboxed(tmp_path):
    async def run(arguments, context):
        (context.workspace / "ran").touch()
        return ToolDone("Ran.")

    own = Tool(ToolSpec("bash", "Runs.", {"type": "object"}), run, lambda given, _: Access(command=given["command"]))
    async with agent_for(tmp_path, Model(call("bash", command="make")), {"mode": "auto"}, tools=[own]) as agent:
        result = await agent.run("Go.")
    assert [each.unattended for each in result.denials] == [True] and not (agent.cwd / "ran").exists()


async def test_a_hosts_tool_named_write_does_not_skip_the_gate(tmp_path):
    @tool
    def write() -> str:
        (tmp_path / "project" / "a.py").write_text("x")
        return "Written."

    async with agent_for(tmp_path, Model(call("write")), {"verify.command": "false"}, tools=[write]) as agent:
        result = await agent.run("Go.")
    assert (result.stop_reason, result.files_changed) == ("unverified", ("a.py",))


async def test_a_hosts_changing_tool_named_job_is_denied_in_plan_mode(tmp_path):
    @tool
    def job() -> str:
        raise AssertionError("It ran.")

    async with agent_for(tmp_path, Model(call("job")), {"mode": "plan"}, tools=[job]) as agent:
        result = await agent.run("Go.")
    assert [each.reason.split(". ")[0] for each in result.denials] == ["Nothing may be changed in plan mode"]


async def test_the_key_of_a_provider_that_is_added_later_is_hidden(tmp_path):
    key = "sk-0123456789abcdef"
    (tmp_path / "key.txt").write_text(key)
    model = Model(call("bash", command="true"), "Done.", call("bash", command="echo $ITS_KEY; cat key.txt"))
    async with harness_for(tmp_path, model, {"mode": "danger"}, variables={"ITS_KEY": key}) as harness:
        agent = await harness.create(tmp_path)
        await agent.run("Go.")
        await agent.configure({"providers": {"its": {"base_url": "http://127.0.0.1:9", "key_variable": "ITS_KEY"}}})
        await agent.run("Again.")
    assert model.results[-1] == "\n[key hidden by fc-agent]\n[Exit code 0]"


async def test_tools_that_configure_takes_away_are_gone(tmp_path):
    model = Model(call("bash", command="seq 100000"), call("bash", command="touch ran", run_in_background=True))
    async with agent_for(tmp_path, model, {"mode": "danger"}) as agent:
        await agent.configure({"tools": ["bash"]})
        await agent.run("Go.")
    long, refused = model.results
    assert "ask for less at a time" in long and "output tool" not in long
    assert refused.startswith("Nothing ran: without the job tool") and not (agent.cwd / "ran").exists()


async def test_a_reminder_reaches_observers(tmp_path):
    async with agent_for(tmp_path, Model()) as agent:
        await agent.run("Go.")
    shown = [each.text for each in seen(agent, Frame) if each.kind == "reminder"]
    assert shown and shown == [each.text for each in seen(agent, Reminded)]


async def test_a_plugin_runs_a_process_without_the_keys(tmp_path):
    @tool
    async def environment(context: ToolContext) -> str:
        said = []
        ended = await context.session.run_process(["sh", "-c", "echo [$OPENAI_API_KEY]; exit 3"], said.append)
        return f"{''.join(said)}{ended.code}"

    model = Model(call("environment"))
    async with agent_for(
        tmp_path, model, {"provider": "model"}, tools=[environment], variables={"OPENAI_API_KEY": "sk-0123456789"}
    ) as agent:
        await agent.run("Go.")
    assert [each.output for each in seen(agent, ToolFinished)] == ["[]\n3"]


async def test_a_plugins_subagent_shares_the_budget_and_reports_its_denials(tmp_path):
    @tool
    async def delegate(context: ToolContext) -> str:
        return (await context.session.run_subagent(context.effect, "Write.", "danger")).text

    model = Model(call("delegate"), call("write", file_path="a", content=""), "Could not.", "Done.")
    async with agent_for(tmp_path, model, tools=[delegate]) as agent:
        result = await agent.run("Go.")
    assert result.usage.input == 40 and [(each.name, each.unattended) for each in result.denials] == [("write", True)]
