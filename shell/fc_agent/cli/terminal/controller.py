"""Does what the person asks, with whichever agent is current."""

import codecs
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from fc_agent import Agent, AgentError, Frame, Harness, Update
from fc_agent.base.homes import Homes
from fc_agent.cli.answers import ends_with_plan
from fc_agent.cli.terminal import blocks, mentions, slash
from fc_agent.cli.terminal.narrator import Narrator, jobs_of
from fc_agent.cli.terminal.questions import Questions
from fc_agent.cli.terminal.screen import Action, Screen
from fc_agent.features.jobs import Job
from fc_agent.features.memory import Memories
from fc_agent.runtime.agent import session_of
from fc_agent.runtime.plugin import SlashCommand
from fc_agent.storage.sql import OwnStore
from fc_agent.views.wording import counted
from fc_agent.workspace.processes import StartError, command_environment, run_process
from fc_core.events import TurnEnded
from fc_core.inbox import Item, wakes
from fc_core.messages import Image, UserMessage

_KEPT_CHARS = 30_000
_NEXT_MODE = {"build": "auto", "auto": "plan"}
"""Where Shift+Tab leads. From any other mode it leads to `build`, and never to `danger`."""


class Controller:
    agent: Agent
    narrator: Narrator

    def __init__(
        self,
        harness: Harness,
        homes: Homes,
        store: OwnStore | None,
        screen: Screen,
        questions: Questions,
        settings: dict[str, Any],
    ) -> None:
        self.harness, self.homes, self.store, self.screen, self.questions = harness, homes, store, screen, questions
        self.settings = dict(settings)
        """The options and what slash commands have changed since, which the next session gets too."""
        self.custom: dict[str, SlashCommand] = {}
        self.images: tuple[Image, ...] = ()
        """They are attached to the next message."""
        self._mentioned: set[int] = set()
        """Hashes of the images attached with `@`. If their message is taken back, its text attaches them again."""
        self.created: set[str] = set()
        """Sessions started here. One that stays blank is deleted, or --continue would find it."""
        self.leaving = trio.Event()
        self._waiting: deque[Action] = deque()
        self._arrived, self._drained = trio.Event(), trio.Event()
        self._doing: trio.CancelScope | None = None
        self._unsubscribe: Callable[[], None] = lambda: None

    @property
    def is_busy(self) -> bool:
        return self._doing is not None or bool(self._waiting) or self.agent.status == "running"

    def attach(self, agent: Agent, title: str) -> None:
        self._unsubscribe()
        self.agent, self.narrator = agent, Narrator(agent, self.screen)
        self._unsubscribe = agent.subscribe(self._observe)
        self._jobs = jobs_of(agent)
        self._jobs.on_end, self._jobs.may_wake = self._job_ended, self.screen.has_person
        home = Path(os.environ.get("HOME") or Path.home())
        where = f"~/{agent.cwd.relative_to(home)}" if home in agent.cwd.parents else agent.cwd
        self.screen.show(blocks.styled(f"\n{title}", "bold") + blocks.styled(f" in {where}", "not bold dim"))
        for warning in agent.warnings:
            self.screen.show(blocks.notice(warning))
        self.custom = slash.of_plugins(session_of(agent).context)
        self.screen.view.workspace, self.screen.view.commands = agent.cwd, slash.descriptions(self.custom)
        self.narrator.recall()
        self._refresh()

    async def switch_to(self, agent: Agent, title: str, *, is_rewind: bool = False) -> None:
        previous = self.agent
        self.attach(agent, title)
        if is_rewind:
            covered = session_of(previous).context.plugin(Memories).abandon()
            session_of(agent).context.plugin(Memories).take_over(covered)
        await self.release(previous, lambda text: self.screen.show(blocks.styled(text, "dim")))

    async def release(self, agent: Agent, tell: Callable[[str], None]) -> None:
        """Closes the agent. `tell` gets the reason for any wait, which would otherwise look like a hang."""

        def explain(why: str) -> None:
            if self.screen.has_person:
                tell(f"{why} Ctrl-C skips it.")

        jobs_of(agent).may_wake = False
        try:
            agent.cancel(keep_inbox=True)
            await agent.when_idle()
            await session_of(agent).context.plugin(Memories).before_leaving(explain)
        finally:
            await agent.aclose()
            if self.store is not None and agent.session_id in self.created and is_blank(agent):
                with trio.CancelScope(shield=True), suppress(AgentError):
                    await self.store.delete(agent.session_id)

    def act(self, action: Action) -> None:
        if action.kind == "leave":
            self.leaving.set()
        elif action.kind == "cancel":
            self._cancel()
        elif action.kind == "unfold":
            self.narrator.unfold()
        else:
            self._waiting.append(action)
        self._arrived.set()
        self._refresh()

    def _cancel(self) -> None:
        self._give_back([each.text for each in self._waiting if each.text])
        self._waiting.clear()
        if self._doing is not None:
            self._doing.cancel()  # A slash command or !command. A second Esc reaches the turn behind it.
        else:
            self.agent.cancel(keep_inbox=True)
            self._waiting.append(Action("cancel"))  # To take back the queue once the turn has ended.

    async def settled(self) -> None:
        while self.is_busy:
            if self._doing is not None or self._waiting:
                await self._drained.wait()
            await self.agent.when_idle()

    async def work(self) -> None:
        """One action at a time, so that what is typed during `/resume` reaches the resumed session."""
        while True:
            while self._waiting:
                await self._attempt(self._waiting.popleft())
            self._drained.set()
            self._arrived, self._drained = trio.Event(), trio.Event()
            await self._arrived.wait()

    async def send(self, text: str, *, as_followup: bool, images: tuple[Image, ...] = ()) -> None:
        if self.agent.pending:
            raise AgentError("This session waits for an approval from the program that ran it. Go on with /fork.")
        steers = self.agent.status == "running" and not as_followup
        await (self.agent.steer if steers else self.agent.followup)(UserMessage(text, self.images + images))
        self.images = ()

    async def configure(self, changes: dict[str, Any]) -> None:
        await self.agent.configure(changes)
        self.settings |= changes

    async def _attempt(self, action: Action) -> None:
        try:
            await self._do(action)
        except (AgentError, OSError) as error:
            self.screen.show(blocks.failure(str(error)))
            self._give_back([action.text])
        self._refresh()

    async def _do(self, action: Action) -> None:
        text, as_followup = action.text, action.kind == "queue"
        if action.kind == "cancel":
            await self.agent.when_idle()
            await self._take_back(self._queued())
        elif action.kind == "next_mode":
            await self.configure({"mode": _NEXT_MODE.get(self.agent.state.config.mode, "build")})
        elif action.kind == "take_back":
            await self._take_back(self._queued()[-1:])
        elif action.kind == "offer_plan":
            await self._offer_plan()
        elif (command := slash.parse(text)) and (custom := self.custom.get(command[0])) and custom.is_prompt:
            if not (expanded := await slash.text_from(custom, command[1])).strip():
                raise AgentError(f"/{command[0]} gives an empty prompt. Give it arguments, or add text to its file.")
            self.narrator.typed[expanded] = text
            await self.send(expanded, as_followup=as_followup, images=await self._images_in(text))
        elif command or (text.startswith("!") and self.screen.has_person):
            await self._run_command(text, command)
        else:
            await self.send(text, as_followup=as_followup, images=await self._images_in(text))

    async def _images_in(self, typed: str) -> tuple[Image, ...]:
        """Only a person attaches files: text from a pipe or a command's file may be anybody's."""
        names = mentions.image_names(typed) if self.screen.has_person else []
        found = {name: await trio.to_thread.run_sync(mentions.image_named, name, self.agent.cwd) for name in names}
        for name, image in found.items():
            missing = blocks.notice(f"There is no file {name}, so only its name is sent.")
            self.screen.show(blocks.styled(f"Attached {name}.", "dim") if image else missing)
        images = tuple(filter(None, found.values()))
        self._mentioned.update(map(hash, images))
        return images

    async def _offer_plan(self) -> None:
        with trio.CancelScope() as self._doing:
            try:
                await self.agent.when_idle()
                if self._waiting or self.agent.state.config.mode != "plan":
                    return  # The person has already said what comes next.
                mode, words = await self.questions.after_plan()
            finally:
                self._doing = None
            if mode:
                await self.configure({"mode": mode})
            if words:
                self.act(Action("send", words))

    async def _run_command(self, text: str, command: tuple[str, str] | None) -> None:
        if not self.screen.shows_typing:
            self.screen.show(blocks.said(text))
        try:
            with trio.CancelScope() as self._doing:
                self._refresh()
                if command:
                    await slash.perform(self, *command)
                else:
                    await _run_in_shell(text[1:].strip(), self.agent, self.screen)
            if self._doing.cancelled_caught:
                self.screen.show(blocks.notice("Cancelled."))
        except AgentError as error:
            self.screen.show(blocks.failure(str(error)))
        finally:
            self._doing = None

    def _queued(self) -> list[Item]:
        return [item for item in self.agent.state.inbox if item.message.source == "user"]

    async def _take_back(self, items: list[Item]) -> None:
        taken = [item.message for item in items if await self.agent.remove(item.id)]
        self.images += tuple(
            image for message in taken for image in message.images if hash(image) not in self._mentioned
        )
        self._give_back([message.text for message in taken])

    def _give_back(self, texts: list[str]) -> None:
        if any(texts):
            self.screen.give_back("\n".join(texts))

    def _observe(self, update: Update) -> None:
        self.narrator.observe(update)
        if isinstance(update, TurnEnded) and self.screen.has_person and ends_with_plan(update.stop_reason, self.agent):
            self.act(Action("offer_plan"))
        if isinstance(update, Frame):
            self.screen.refresh()
        else:
            self._refresh()

    def _job_ended(self, job: Job) -> None:
        if job.result and not job.scope.cancel_called:
            news, has_failed = f"Job {job.id} ({job.title}) {job.status}", job.result.is_error
            self.screen.show(blocks.ended_job(news, job.last_output, self.screen.width, has_failed=has_failed))
            if not self.screen.view.is_in_turn and not job.is_awaited:
                self.screen.call_back(news)
        self._refresh()

    def _refresh(self) -> None:
        view, state = self.screen.view, self.agent.state
        view.model, view.mode = state.route.model if state.route else "", state.config.mode
        jobs = len(self._jobs.running())
        view.figures = (*([counted(jobs, "job")] if jobs else []), *self.narrator.figures())
        # An agent is "running" while it files a job's news too, and says nothing when that is done.
        view.is_in_turn = self.agent.status == "running" and (not state.is_idle or wakes(state.inbox))
        is_busy = view.is_in_turn or self._doing is not None or bool(self._waiting)
        view.busy_since = (view.busy_since or time.monotonic()) if is_busy else None
        view.queued = (
            *((item.target.replace("_", " "), item.message.text) for item in self._queued()),
            *(("waiting", action.text) for action in self._waiting if action.text),
        )
        self.screen.refresh()


def is_blank(agent: Agent) -> bool:
    """Whether nothing was ever said in this session."""
    state = agent.state
    return not state.turn.number and not any(item.message.source in ("user", "shell") for item in state.inbox)


async def _run_in_shell(command: str, agent: Agent, screen: Screen) -> None:
    """`!command`: shows its output, and keeps it for the model's next turn."""
    if not command:
        raise AgentError("Put a command after the !, as in: !git status")
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    output, total = "", 0

    def take(data: bytes) -> None:
        nonlocal output, total
        text = decoder.decode(data)
        output, total = (output + text)[-_KEPT_CHARS:], total + len(text)
        screen.view.calls = ((command, output),)
        screen.refresh()

    try:
        argv = [os.environ.get("SHELL") or "/bin/sh", "-c", command]
        ended = await run_process(argv, cwd=agent.cwd, env=command_environment(os.environ), on_output=take)
    except StartError as error:
        raise AgentError(str(error)) from None
    finally:
        screen.view.calls = ()
        if total > len(output):
            output = f"[{total - len(output):,} earlier characters are left out]\n{output}"
        if output.strip():
            screen.show(blocks.styled("\n".join(blocks.output_lines(output))))
    report = f"The user ran this command themselves (exit code {ended.code}):\n$ {command}\n{output}"
    await agent.inject(UserMessage(report, source="shell"))
    screen.show(blocks.styled(f"Exit code {ended.code}. The model will see this with your next message.", "dim"))
