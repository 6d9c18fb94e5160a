"""Memory across sessions: the `memory` tool, the host's side of recall, and extraction in the background."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

import trio

from fc_agent.runtime.agent import Agent
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import Running
from fc_agent.runtime.plugin import Announcement, Plugin, SlashCommand
from fc_agent.runtime.tool import Tool, ToolContext, ToolError
from fc_agent.runtime.updates import Update, log_failure
from fc_agent.settings.schema import Options
from fc_agent.views.wording import offered_only_when
from fc_agent.workspace.folders import memory_files, memory_folder
from fc_core.config import Route, ToolSpec
from fc_core.events import TurnEnded
from fc_core.jsonvalue import JsonObject, clean_text
from fc_core.outcomes import Answer, ToolDone
from fc_core.policies.memory import Memory, Recall, Recalled, memory_in

if TYPE_CHECKING:
    from fc_agent.features.memory.store import Entry, MemoryStore

_MAX_FOUND = 8
_MAX_LISTED = 50
_TEXT = {"type": "string"}
_SPEC = ToolSpec(
    "memory",
    "Notes kept across sessions. Save lasting facts that the code does not show; search by text.",
    {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["search", "save", "forget"]},
            "text": _TEXT,
            "name": _TEXT,
            "type": {"type": "string", "enum": ["user", "feedback", "project", "reference"]},
            **dict.fromkeys(("tags", "links", "supersedes"), _TEXT),
        },
        "required": ["action"],
        "additionalProperties": False,
    },
    read_only_when={"action": ("search",)},
)


class Memories(Plugin):
    """A subagent can only search."""

    async def prepare_agent(self, context: PluginContext) -> None:
        # A resumed session stays in its scope, or one user's notes would land among everybody's.
        earlier = context.main.state.policy(Memory)
        keeps_scope = context.is_subagent or not context.is_set("memory.scope")
        self._scope: str = earlier.scope if earlier and keeps_scope else context.setting("memory.scope") or ""
        self._context, self.folder = context, memory_folder(context.homes, context.standing.root, self._scope)
        self._is_offered = False
        self.request_handlers = {Recall: self._recall}
        self._found: list[Entry] = []
        self._searching, self._extracting = trio.StrictFIFOLock(), trio.StrictFIFOLock()
        self._extractions: dict[trio.CancelScope, trio.Event] = {}
        self._turns_covered = memory_in(context.state)[1].completed_turns
        if context.is_subagent:
            is_offered = bool(context.main.plugin(Memories).tools)
        elif is_offered := context.setting("memory.enabled") and (context.is_stored or self._has_any):
            context.watch(self._observe)
            if self._has_any:
                context.warn(*(await trio.to_thread.run_sync(self.store.load))[1])
        self.tools = (Tool(_SPEC, self._run_tool),) if is_offered else ()

    def arrange_tools(self, tools: dict[str, Tool], options: Options, route: Route) -> dict[str, Tool]:
        """An agent that is not offered the tool neither recalls nor saves."""
        self._is_offered = any(tool.run == self._run_tool for tool in tools.values())
        return tools

    def policy_values(self, context: PluginContext) -> Mapping[str, JsonObject]:
        has_any = self._is_offered and not context.is_subagent and self._has_any
        return {Memory.name: {"has_any": has_any} | ({"scope": self._scope} if self._scope else {})}

    def why_not_offered(self, tool: str) -> str | None:
        return offered_only_when(tool, _SPEC.name, "the setting memory.enabled is true and there is a store")

    def slash_commands(self, context: PluginContext) -> Iterator[SlashCommand]:
        yield SlashCommand("memory", "Show what is remembered", lambda _: self._describe())

    async def announce(self, what: Announcement, agent: Agent) -> None:
        if what == "agent/disposed":
            await self._finish_extracting()

    @property
    def _has_any(self) -> bool:
        return bool(memory_files(self.folder))

    @cached_property
    def store(self) -> "MemoryStore":
        from fc_agent.features.memory.store import MemoryStore

        return MemoryStore(self.folder)

    @property
    def _policy(self) -> Memory:
        return memory_in(self._context.state)[0]

    @property
    def _may_write(self) -> bool:
        return self._is_offered and not self._context.is_subagent and self._context.is_stored and self._policy.enabled

    def _secrets(self) -> tuple[str, ...]:
        from fc_agent.features.memory.writing import known_secrets

        return known_secrets(self._context.keys, self._context.environ)

    def _describe(self) -> str:
        entries, warnings = self.store.load()
        count = {0: "No memories", 1: "1 memory"}.get(len(entries), f"{len(entries):,} memories")
        lines = [f"{count} in {self.folder}", *_listing(list(entries.values())), *warnings]
        if not self._policy.enabled:
            lines.insert(0, "Memory is off (memory.enabled, FC_AGENT_DISABLE_MEMORY): nothing is recalled or saved.")
        return clean_text("\n".join(lines))

    # Recall

    async def _recall(self, request: Recall, context: PluginContext, effect: Running) -> Recalled:
        policy, own = memory_in(context.state)
        self._context.start_task(self._search, request, policy.hops, done := trio.Event())
        with trio.move_on_after(request.wait_s):
            await done.wait()
        fresh = list({each.name: each for each in self._found if each.name not in own.shown}.values())
        now, self._found = fresh[: request.limit], fresh[request.limit :]
        return Recalled(tuple(each.name for each in now), tuple(each.shown() for each in now))

    async def _search(self, request: Recall, hops: int, done: trio.Event) -> None:
        try:
            async with self._searching:
                search = partial(self.store.search, request.query, request.limit, hops)
                found = await trio.to_thread.run_sync(search, abandon_on_cancel=True)
                self._found += found
        except Exception:
            log_failure("Recalling memories")
        done.set()

    # The tool

    async def _run_tool(self, arguments: JsonObject, context: ToolContext) -> ToolDone:
        policy = self._policy
        if not policy.enabled:
            raise ToolError("Memory is switched off.")
        if arguments["action"] == "search":
            query = " ".join(arguments.get(key) or "" for key in ("text", "name", "tags"))
            return ToolDone(await trio.to_thread.run_sync(self._look_up, query, policy.hops, context.max_chars))
        if not self._may_write:
            raise ToolError("Nothing was changed: a subagent, or a session that is not stored, can only search.")
        try:
            return ToolDone(await (self._save if arguments["action"] == "save" else self._forget)(arguments))
        except OSError as error:
            raise ToolError(f"Nothing was changed: {self.folder} cannot be written ({error.strerror}).") from None

    def _look_up(self, query: str, hops: int, max_chars: int) -> str:
        if not query.strip():
            return "\n".join(_listing(list(self.store.load()[0].values()))) or "There are no memories."
        found = self.store.search(query, _MAX_FOUND, hops)
        return "\n\n".join(each.shown(max_chars) for each in found) or "No memory fits. Search without text for a list."

    async def _save(self, arguments: JsonObject) -> str:
        from fc_agent.features.memory.writing import entry_from

        entry = entry_from(arguments, self._secrets())
        name = await trio.to_thread.run_sync(partial(self.store.save, entry, replace=bool(arguments.get("name"))))
        await self._context.set_policy_value("memory.has_any", True)
        return f"Saved as {name}."

    async def _forget(self, arguments: JsonObject) -> str:
        from fc_agent.features.memory.store import slug

        if not await trio.to_thread.run_sync(self.store.forget, name := slug(arguments.get("name") or "")):
            raise ToolError(f'No memory has the name "{name}". Search without text for a list.')
        return f"Forgot {name}."

    # Extraction

    async def before_leaving(self, tell: Callable[[str], None] = lambda why: None) -> None:
        """Extract from the turns that no extraction has seen. Waits `memory.closing_wait_s` at most."""
        if not self._context.is_closing:
            self._start_extracting()
            if self._extractions and (wait_s := self._policy.closing_wait_s):
                tell(f"Asking the model what to remember, for {wait_s:g} s at most.")
            await self._finish_extracting()

    def abandon(self) -> int:
        """Learn nothing more from this session, whose last turns were undone. Returns how many turns were covered."""
        covered = 0 if self._extractions else self._turns_covered
        self._turns_covered = memory_in(self._context.state)[1].completed_turns
        for scope in self._extractions:
            scope.cancel()
        return covered

    def take_over(self, turns_covered: int) -> None:
        """From the abandoned session, so that the turns that were kept are still learnt from."""
        self._turns_covered = min(self._turns_covered, turns_covered)

    def _observe(self, update: Update) -> None:
        if isinstance(update, TurnEnded) and update.stop_reason == "completed":
            policy, own = memory_in(self._context.state)
            if own.completed_turns % policy.extract_every == 0:
                self._start_extracting()

    def _start_extracting(self) -> None:
        policy, own = memory_in(self._context.state)
        if self._may_write and policy.max_extracted and own.completed_turns > self._turns_covered:
            self._turns_covered = own.completed_turns
            self._extractions[scope := trio.CancelScope()] = trio.Event()
            self._context.start_task(self._extract_safely, scope)

    async def _finish_extracting(self) -> None:
        running = dict(self._extractions)
        try:
            with trio.move_on_after(self._policy.closing_wait_s):
                for ended in running.values():
                    await ended.wait()
        finally:
            for scope in running:
                scope.cancel()
        for ended in running.values():
            await ended.wait()

    async def _extract_safely(self, scope: trio.CancelScope) -> None:
        try:
            with scope:
                async with self._extracting:
                    await self._extract()
        except Exception:
            log_failure("Extracting memories")
        finally:
            self._extractions.pop(scope).set()

    async def _extract(self) -> None:
        from fc_agent.features.memory.writing import conversation, extracted, extraction_call

        policy, talk = self._policy, conversation(self._context.state.transcript.messages)
        known, _ = await trio.to_thread.run_sync(self.store.load)
        related = list(known.values())
        if len(related) > _MAX_LISTED:
            related = await trio.to_thread.run_sync(self.store.search, talk, _MAX_LISTED, policy.hops)
        reply = await self._context.call_model(extraction_call(talk, related, policy.max_extracted), Memory.name)
        if not isinstance(reply, Answer):
            return
        texts, secrets = {each.text for each in known.values()}, self._secrets()
        new = {each.text: each for each in extracted(reply.message.text, secrets) if each.text not in texts}
        for entry in islice(new.values(), policy.max_extracted):
            await trio.to_thread.run_sync(partial(self.store.save, entry, replace=False))
            await self._context.set_policy_value("memory.has_any", True)


def _listing(entries: Sequence["Entry"]) -> list[str]:
    lines = [f"- {each.name} ({each.type}): {' '.join(each.text.split())[:100]}" for each in entries[:_MAX_LISTED]]
    return [*lines, f"... and {len(entries) - _MAX_LISTED:,} more"] if len(entries) > _MAX_LISTED else lines
