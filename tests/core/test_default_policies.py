"""The fine points of the built-in policies, with all of them at work. Most tests show both sides of a line."""

import pytest

from fc_core import Policy
from fc_core.config import Route, ToolSpec
from fc_core.inputs import Maintain, Send
from fc_core.messages import Image, ToolResult, UserMessage
from fc_core.outcomes import Failed, FileTouch, ToolDone
from fc_core.policies import (
    Access,
    Approval,
    Approve,
    CallModel,
    Checked,
    Compacted,
    Inspect,
    RunCheck,
    RunSubagent,
    SubagentEnded,
    default_policies,
)
from fc_core.policies.context.compaction import Compact
from fc_core.testing import ScriptedHost, answer, call
from fc_core.verdicts import Remind

TOOLS = tuple(
    ToolSpec(name, "", {"type": "object"}, read_only=role in ("read", "todos"), role=role)
    for name, role in {"read": "read", "write": "write", "bash": "command", "todowrite": "todos"}.items()
)
REPLIES = {
    Inspect: Access(writes=("/project/a",)),
    Approve: Approval("once"),
    CallModel: answer("I have read the first files, and the widget is in none of them."),
    RunCheck: Checked("passed", "make"),
    RunSubagent: SubagentEnded("VERDICT: PASS"),
}
OVERFLOW = Failed("context_overflow", "Too long.")


class Session(ScriptedHost):
    """A turn that has begun. A step is an answer of the model, or a call and the result that it is to have."""

    def __init__(self, settings=None, extra=(), prompt="Find the widget.", mode="danger", **config):
        policies = default_policies(extra)
        super().__init__(policies, tools=TOOLS, workspace="/project", mode=mode, **config)
        self.configure(policies={policy.name: {} for policy in policies} | (settings or {}))
        self.replies, self.asked, self.ran = dict(REPLIES), [], []
        self.send(prompt)

    def run(self, *steps):
        for step in steps:
            said, self._result = step if isinstance(step, tuple) else (step, None)
            self.play([said], self._run_tool, self._perform)
        return self

    def times_asked(self, kind):
        return sum(isinstance(request, kind) for request in self.asked)

    def notes(self, tag):
        return [event for event in self.events if event.type == tag]

    @property
    def results_sent(self):
        return [each.output for each in self.requests[-1].messages if isinstance(each, ToolResult)]

    def _run_tool(self, call):
        self.ran.append(call.name)
        return self._result

    def _perform(self, request):
        self.asked.append(request)
        reply = self.replies[type(request)]
        return reply() if callable(reply) else reply


def reading(name, chars=20, **result):
    return call("read", file_path=str(name)), ToolDone(f"{name:.<{chars}}", **result)


def writing(*paths):
    return call("write", paths=list(paths)), ToolDone("ok", files=tuple(FileTouch(each, "", "new") for each in paths))


# Permissions


@pytest.mark.parametrize(("mode", "ran"), [("build", ["write"]), ("auto", ["write"]), ("plan", [])])
def test_an_approved_call_is_judged_in_the_mode_of_the_moment(mode, ran):
    session = Session(mode="build")

    def approve_after_a_change_of_mode():
        session.configure(mode=mode)
        return Approval("once")

    session.replies[Approve] = approve_after_a_change_of_mode
    session.run(writing("a"), "Done.")
    assert (session.times_asked(Approve), session.ran) == (1, ran)
    assert len(session.result.denials) == 1 - len(ran)


@pytest.mark.parametrize(("rule", "ran"), [("Edit(a)", []), ("write", []), ("Edit(b)", ["write"])])
def test_an_ask_rule_holds_in_danger_mode_with_no_deny_rule(rule, ran):
    session = Session({"permissions": {"ask": [rule]}})
    session.replies[Approve] = Approval("no")
    session.run(writing("a"), "Done.")
    assert (session.times_asked(Approve), session.ran) == (1 - len(ran), ran)


# Compaction


class Bulletin(Policy):
    name = "bulletin"

    def before_request(self, own, at):
        return Remind(f"Bulletin {at.state.turn.step}.")


@pytest.mark.parametrize(("trigger", "at_tokens", "more"), [("pressure", 2000, []), ("overflow", 50_000, [OVERFLOW])])
def test_a_compaction_keeps_the_reminder_that_the_model_has_yet_to_see(trigger, at_tokens, more):
    session = Session({"compaction": {"at_tokens": at_tokens}}, [Bulletin()])
    session.run(*(reading(n, 2000) for n in range(4)), *more)
    assert [each.trigger for each in session.seen(Compacted)] == [trigger]
    told = "\n".join(each.text for each in session.requests[-1].messages if isinstance(each, UserMessage))
    assert [told.count(f"Bulletin {step}.") for step in range(1, 6)] == [0, 0, 0, 0, 1]


def test_pressure_waits_until_a_compaction_is_worth_the_cache():
    """The request alone is over the threshold and is never cut, so at first there is next to nothing to gain."""
    session = Session({"compaction": {"at_tokens": 2000}}, prompt="Find the widget. " * 500)
    session.run(*(reading(n, 200) for n in range(40)), "Done.")
    gains = [each.tokens_before - each.tokens_after for each in session.seen(Compacted)]
    assert gains
    assert min(gains) > 2000 / 5


# Pruning


def test_a_compaction_thaws_the_results_that_it_keeps():
    session = Session({"pruning": {"budget_chars": 2500}}).run(*(reading(n, 2000) for n in range(20)), "Done.")
    assert [len(each) for each in session.results_sent] == [2000] * 20
    session.feed(Maintain(Compact()))
    session.reply(REPLIES[CallModel])
    session.send("Go on.")
    assert len(session.results_sent) > 1
    assert sum(map(len, session.results_sent)) <= 2500


@pytest.mark.parametrize("can_append", [True, False])
def test_a_new_system_prompt_thaws_results_only_if_it_cannot_be_appended(can_append):
    route = Route("p", "openai-chat", "m", system_in_history=can_append)
    session = Session({"pruning": {"budget_chars": 1000}}, route=route, system="Be brief.").run(reading("a", 3000))
    session.configure(system="Be thorough.")
    session.run(reading("b"))
    assert (len(session.results_sent[0]) == 3000) == can_append


# Health


@pytest.mark.parametrize(("between", "stop_reason"), [([OVERFLOW], "completed"), ([], "stuck")])
def test_reading_again_is_no_loop_after_a_compaction(between, stop_reason):
    files = [reading(n, 1000) for n in range(12)]
    session = Session().run(*files, *between, *files, "Done.")
    assert [each.method for each in session.seen(Compacted)] == ["summary"] * len(between)
    assert session.result.stop_reason == stop_reason


@pytest.mark.parametrize(("source", "stop_reason"), [("job", "stuck"), ("user", "completed")])
def test_only_the_user_starts_the_counts_afresh(source, stop_reason):
    session = Session().run(*[reading("a")] * 4)
    session.feed(Send(UserMessage("The build has ended.", source=source), "next_step", wake=False))
    session.run(*[reading("a")] * 4, "Done.")
    assert "The build has ended." in [each.text for each in session.requests[-1].messages if type(each) is UserMessage]
    assert session.result.stop_reason == stop_reason


@pytest.mark.parametrize(("versions", "stop_reason"), [(2, "stuck"), (100, "completed")])
def test_an_edit_of_many_files_goes_back_only_if_all_of_them_do(versions, stop_reason):
    def build(n):
        flag = FileTouch("flag", f"v{n % 2}", f"v{(n + 1) % 2}")
        source = FileTouch("source", f"v{n % versions}", f"v{(n + 1) % versions}")
        return call("bash", command=f"build {n}"), ToolDone("ok", files=(flag, source))

    assert Session().run(*map(build, range(12)), "Done.").result.stop_reason == stop_reason


@pytest.mark.parametrize(("pictures", "stop_reason"), [("A" * 12, "stuck"), ("ABCDEFGHIJKL", "completed")])
def test_results_that_differ_only_in_their_images_are_different(pictures, stop_reason):
    looks = [reading("screen.png", images=(Image("image/png", each * 4),)) for each in pictures]
    assert Session().run(*looks, "Done.").result.stop_reason == stop_reason


# Gates

TOUCHES = pytest.mark.parametrize(
    ("touch", "runs"),
    [
        (FileTouch("a", "new", "new"), 0),
        (FileTouch("a.log", "", "new", tracked=False), 0),
        (FileTouch("a", "new", ""), 1),
    ],
    ids=["read", "ignored", "changed"],
)


@TOUCHES
def test_only_a_change_to_a_tracked_file_makes_the_check_due(touch, runs):
    session = Session().run((call("bash", command="work"), ToolDone("ok", files=(touch,))), "Done.")
    assert (session.result.stop_reason, session.times_asked(RunCheck)) == ("completed", runs)


@TOUCHES
def test_only_a_change_to_a_tracked_file_makes_the_verifier_due_again(touch, runs):
    session = Session()

    def pass_while_the_user_steers():
        session.replies[RunSubagent] = REPLIES[RunSubagent]
        session.send("Have another look.", "next_step")
        return REPLIES[RunSubagent]

    session.replies[RunSubagent] = pass_while_the_user_steers
    session.run(
        writing("a", "b", "c"), "Done.", (call("bash", command="work"), ToolDone("ok", files=(touch,))), "Done."
    )
    assert (session.result.steps, session.times_asked(RunSubagent)) == (4, 1 + runs)


@pytest.mark.parametrize(
    ("ended", "finding"), [("completed", "pass"), ("max_steps", "garbled"), ("max_tokens", "garbled")]
)
def test_a_pass_that_was_cut_short_confirms_nothing(ended, finding):
    session = Session()
    session.replies[RunSubagent] = SubagentEnded("All is well so far.\nVERDICT: PASS", ended)
    session.run(writing("a", "b", "c"), "Done.")
    assert [each.finding for each in session.notes("verifier/judged")] == [finding]


@pytest.mark.parametrize(("paths", "runs"), [("ab", 0), ("aba", 0), ("abc", 1)])
def test_the_verifier_runs_from_three_files(paths, runs):
    session = Session().run(*map(writing, paths), "Done.")
    assert (session.result.stop_reason, session.times_asked(RunSubagent)) == ("completed", runs)


def listing(status, fails=False):
    return call("todowrite", todos=[{"content": "find it", "status": status}]), ToolDone("ok", is_error=fails)


@pytest.mark.parametrize(
    ("steps", "is_held"),
    [
        ([listing("pending")], True),
        ([listing("pending", fails=True)], False),
        ([listing("pending"), listing("completed")], False),
        ([listing("pending"), listing("completed", fails=True)], True),
    ],
)
def test_a_failed_todowrite_leaves_the_list_as_it_was(steps, is_held):
    session = Session().run(*steps, "Done.", "Done, as I said.")
    assert session.result.steps == len(steps) + 1 + is_held
