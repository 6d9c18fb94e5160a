"""A long session of a scripted model, on the real machine, with the real prompt, tools and Anthropic codec."""

from itertools import count
from pathlib import Path
from random import Random

import orjson
from attrs import define, evolve, field, frozen

from bench.prefix_cache import CHARS_PER_TOKEN, TTL_S, Bill, PrefixCache, Sent, prefixes
from fc_agent.harness.features import built_in_tools
from fc_agent.harness.prompt import system_prompt
from fc_core.config import Route
from fc_core.effects import CallProvider, Dispatch, Perform
from fc_core.events import Invalidated
from fc_core.messages import ToolResult
from fc_core.outcomes import FileTouch, ToolDone
from fc_core.policies import Access, Inspect
from fc_core.policies.gates.verify import Checked, RunCheck
from fc_core.policies.requests import AskUser, CallModel, RunSubagent, SubagentEnded, UserSaid
from fc_core.testing import ScriptedHost, answer, call
from fc_core.usage import Usage
from fc_core.wire import Codec

ROUTE = Route("anthropic", "anthropic", "scripted", "http://127.0.0.1", window=200_000)
SYSTEM = system_prompt(None, "", ROUTE, Path("/project"))
STEP_S, SUMMARY_S, RESUME_S, IDLE_S = 10, 40, 60, 1200
SUMMARY_TOKENS = 2000
EDIT_EVERY, TODOS_EVERY = 5, 20
_WORDS = ("parse", "token", "value", "index", "check", "write", "state", "event", "limit", "match", "field", "error")


@frozen
class Script:
    """Three turns. The session is resumed from its journal before the second, and lies idle before the third."""

    result_tokens: int
    steps: int = 300
    seed: int = 0

    def turns(self):
        """Each turn's steps. Their lengths vary, so that no setting wins by where the idle gap happens to fall."""
        dice, third = Random(self.seed), self.steps // 3
        first, second = (edge + dice.randint(-third // 4, third // 4) for edge in (third, 2 * third))
        return range(first), range(first, second), range(second, self.steps)

    def answer(self, step, turn):
        if step == turn[-1]:
            return answer(prose(f"answer {step}", 300))
        path, calls = f"src/module_{step}.py", []
        if step % 3 == 2:
            calls.append(call("bash", f"look_{step}", command=f"pytest tests/test_{step}.py"))
        else:
            calls.append(call("read", f"look_{step}", file_path=path))
        if step % EDIT_EVERY == EDIT_EVERY - 1:
            old, new = prose(f"old {step}", 60), prose(f"new {step}", 100)
            calls.append(call("edit", f"edit_{step}", file_path=path, old_string=old, new_string=new))
        if (step - turn[0]) % TODOS_EVERY == 0 or step == turn[-2]:
            calls.append(call("todowrite", f"todo_{step}", todos=_todos(step, turn)))
        return answer(prose(f"step {step}", 50), *calls)

    def result(self, made):
        path = made.arguments.get("file_path")
        if made.name == "todowrite":
            return ToolDone("The list is saved.")
        if made.name == "edit":
            return ToolDone(f"Edited {path}.", files=(FileTouch(path, "before", made.id),))
        tokens = round(self.result_tokens * Random(f"{self.seed} {made.id}").uniform(0.5, 1.5))
        return ToolDone(prose(made.id, tokens), files=(FileTouch(path, "before", "before"),) if path else ())


def prose(label, tokens):
    line = f"{label} {' '.join(Random(label).choices(_WORDS, k=12))}. "
    return (line * (tokens * CHARS_PER_TOKEN // len(line) + 1))[: tokens * CHARS_PER_TOKEN]


def _todos(step, turn):
    starts = turn[:-2:TODOS_EVERY]
    done = len(starts) if step == turn[-2] else starts.index(step)
    statuses = ["completed"] * done + ["in_progress"] + ["pending"] * len(starts)
    return [{"content": prose(f"item {at}", 15), "status": each} for at, each in zip(starts, statuses, strict=False)]


def tokens_of(reply):
    calls = sum(len(made.name) + len(orjson.dumps(made.arguments)) for made in reply.message.calls)
    return (len(reply.message.text) + calls) // CHARS_PER_TOKEN


@define
class Session:
    """Plays a script, bills each request on the simulated cache and tells the machine that usage."""

    script: Script
    host: ScriptedHost
    todos_in_system: bool = False
    sent: list[Sent] = field(factory=list)
    bills: list[Bill] = field(factory=list)
    kept: list[int] = field(factory=list)
    """For each step, the tokens of the results that its request holds whole."""
    summaries: list[Bill] = field(factory=list)
    unexplained: list[int] = field(factory=list)
    """The requests that read less than their predecessor sent, with no edit or expiry to account for it."""
    _whole: dict[str, str] = field(factory=dict)
    _cache: PrefixCache = field(factory=PrefixCache)
    _codec: Codec = field(factory=Codec)
    _events_seen: int = 0
    _last_step: Sent | None = None

    @classmethod
    def played(cls, script, policies, *, todos_in_system=False):
        tools = tuple(tool.spec for tool in built_in_tools().values())
        host = ScriptedHost(policies, route=ROUTE, system=SYSTEM, tools=tools, mode="auto", workspace="/project")
        session = cls(script, host, todos_in_system)
        first, second, third = script.turns()
        session._turn(first)
        host.now += RESUME_S
        host.crash()
        session._codec = Codec()
        session._turn(second)
        host.now += IDLE_S
        session._turn(third)
        return session

    def _turn(self, turn):
        host, steps = self.host, count(turn[0])
        host.send(prose(f"task {turn[0]}", 200))
        while host.running:
            match host.running[min(host.running)]:
                case CallProvider(request=request):
                    self._step(request, self.script.answer(next(steps), turn))
                case Dispatch(call=made):
                    self._run(made)
                case Perform(request=Inspect()):
                    host.reply(Access())
                case Perform(request=RunCheck()):
                    host.reply(Checked("passed", "pytest"))
                case Perform(request=RunSubagent()):
                    host.reply(SubagentEnded("VERDICT: PASS"))
                case Perform(request=AskUser()):  # The token breaker.
                    host.reply(UserSaid("Go on"))
                case Perform(request=CallModel() as asked):
                    self._summarise(asked)
                case other:
                    raise AssertionError(f"The script has no answer to {other}.")
        assert (host.result.stop_reason, host.result.steps) == ("completed", len(turn)), host.result

    def _step(self, request, reply):
        results = [each for each in request.messages if isinstance(each, ToolResult)]
        whole = sum(len(each.output) for each in results if each.output == self._whole.get(each.call_id))
        self.kept.append(whole // CHARS_PER_TOKEN)
        usage = self._bill(request, reply, STEP_S)
        self._last_step, self._events_seen = self.sent[-1], len(self.host.events)
        self.host.respond(reply, usage)

    def _run(self, made):
        done = self.script.result(made)
        self._whole[made.id] = done.output
        if self.todos_in_system and made.name == "todowrite":
            self.host.configure(system=f"{SYSTEM}\n\nTodos: {orjson.dumps(made.arguments['todos']).decode()}")
        self.host.finish(made.id, done)

    def _summarise(self, asked):
        tokens = min(SUMMARY_TOKENS, asked.max_output_tokens or SUMMARY_TOKENS)
        reply = answer(prose(f"summary {len(self.summaries)}", tokens))
        usage = self._bill(asked.request(self.host.state), reply, SUMMARY_S)
        self.summaries.append(self.bills[-1])
        self.host.reply(evolve(reply, message=evolve(reply.message, origin=ROUTE.key)), usage)

    def _bill(self, request, reply, seconds):
        sent = Sent(prefixes(self._codec.encode(request).body), self.host.now, tokens_of(reply))
        bill = self._cache.serve(sent.request, sent.at)._replace(output=sent.output)
        if self._should_extend(sent) and bill.read < self._last_step.request[-1].tokens:
            self.unexplained.append(len(self.sent))
        self.sent.append(sent)
        self.bills.append(bill)
        self.host.now += seconds
        return Usage(bill.input, bill.output, bill.read, bill.written)

    def _should_extend(self, sent):
        is_edited = any(isinstance(event, Invalidated) for event in self.host.events[self._events_seen :])
        return self._last_step is not None and sent.at - self._last_step.at < TTL_S and not is_edited
