"""Opens a screen and a session, and closes both whatever happens."""

import os
import signal
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

import trio
from attrs import evolve

from fc_agent import TurnResult, open_harness
from fc_agent.base.errors import SessionError, SettingsError
from fc_agent.base.homes import Homes
from fc_agent.cli import setup_questions
from fc_agent.cli.fast_start import ready
from fc_agent.cli.options import PICK
from fc_agent.cli.run import image_at, stop_signals
from fc_agent.cli.session_choice import SessionChoice, recent_sessions
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.controller import Controller, is_blank
from fc_agent.cli.terminal.plain import PlainScreen
from fc_agent.cli.terminal.questions import Questions
from fc_agent.cli.terminal.screen import Action, Screen
from fc_agent.harness.harness import hurry_session_end
from fc_agent.harness.lifecycle import workspace_at
from fc_agent.runtime.agent import session_of
from fc_agent.views.json_views import exit_code
from fc_agent.views.printing import STDOUT, Printer
from fc_agent.views.stdin import read_prompt
from fc_core.jsonvalue import clean_text
from fc_core.messages import Image, ToolCall
from fc_core.policies import Approval


def terminal_command(prompt: str, settings: dict[str, Any], choice: SessionChoice, images: Sequence[str]) -> int:
    homes = Homes.find(os.environ)
    pictures = tuple(map(image_at, images))
    stdin_is_context = bool(prompt) and not os.isatty(0)
    prompt = clean_text(read_prompt(prompt) if stdin_is_context else prompt).strip()
    if choice.resume == PICK:
        choice = evolve(choice, resume=_picked_session(choice, settings, homes))
    while True:
        try:
            with Printer() as printer:
                screen = _inline_screen(homes, choice) or PlainScreen(printer, reads_input=not stdin_is_context)
                visit = partial(_Visit(screen, printer).run, prompt, pictures, settings, choice, homes)
                return trio.run(visit, restrict_keyboard_interrupt_to_checkpoints=True)
        except SettingsError as error:
            if not setup_questions.has_person():
                raise
            from fc_agent.cli.onboarding import offer_a_model

            if (mended := offer_a_model(error, settings, choice.cwd or ".")) is None:
                raise
            settings = mended


def _picked_session(choice: SessionChoice, settings: dict[str, Any], homes: Homes) -> str:
    if not setup_questions.has_person():
        raise SettingsError("Say which session to resume: --resume ID. To see them, run: fc-agent sessions list")
    store, workspace = choice.store(settings, homes), workspace_at(choice.cwd or ".")
    if store is None or not (found := recent_sessions(store, workspace)):
        raise SessionError(f"No session has run in {workspace} yet. For those elsewhere, run: fc-agent sessions list")
    return list(found)[setup_questions.choose("Resume which session?", list(found.values()))]


def _inline_screen(homes: Homes, choice: SessionChoice) -> Screen | None:
    is_dumb = os.environ.get("TERM", "") in ("", "dumb", "unknown")
    if is_dumb or os.environ.get("NO_COLOR") or not (os.isatty(0) and os.isatty(STDOUT)):
        return None
    from prompt_toolkit.history import InMemoryHistory

    from fc_agent.cli.terminal.editor import PrivateHistory
    from fc_agent.cli.terminal.inline import InlineScreen

    return InlineScreen(InMemoryHistory() if choice.no_session else PrivateHistory(homes.data / "history.jsonl"))


class _Visit:
    _controller: Controller

    def __init__(self, screen: Screen, printer: Printer) -> None:
        self._screen, self._printer, self._questions = screen, printer, Questions(screen)
        self._signal = 0
        self._is_screen_open = False

    async def run(
        self, prompt: str, images: tuple[Image, ...], settings: dict[str, Any], choice: SessionChoice, homes: Homes
    ) -> int:
        store, has_person = choice.store(settings, homes), self._screen.has_person
        async with open_harness(
            store=store,
            approve=self._approve if has_person else None,
            ask=self._questions.ask if has_person else None,
            progress=self._progress,
            declared=False,
        ) as harness:
            controller = self._controller = Controller(harness, homes, store, self._screen, self._questions, settings)
            controller.attach(await choice.start(harness, settings), "fc-agent")
            controller.images = images
            if choice == SessionChoice(cwd=choice.cwd):
                controller.created.add(controller.agent.session_id)
            ready()
            with trio.open_signal_receiver(*stop_signals()) as signals:
                await self._converse(prompt, signals)
                if not self._signal:
                    await self._leave(signals)
        if store is not None and not is_blank(controller.agent):
            self._printer.note(f"\nGo on with: fc-agent --resume {controller.agent.session_id}")
        if self._signal:
            return 128 + self._signal
        last = None if has_person else controller.narrator.last_turn
        return exit_code(TurnResult.of(controller.agent.session_id, last)) if last else 0

    async def _converse(self, prompt: str, signals: AsyncIterator[int]) -> None:
        async def serve() -> None:
            self._is_screen_open = True
            await self._screen.serve(self._controller)
            self._controller.leaving.set()

        if prompt:
            self._controller.act(Action("send", prompt))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve)
            nursery.start_soon(self._controller.work)
            nursery.start_soon(self._obey, signals)
            await self._controller.leaving.wait()
            nursery.cancel_scope.cancel()
        self._is_screen_open = False

    async def _obey(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if number == signal.SIGINT and self._screen.has_person and self._controller.is_busy:
                self._controller.act(Action("cancel"))
            else:
                self._signal = number
                hurry_session_end(self._controller.agent)
                self._controller.leaving.set()

    async def _leave(self, signals: AsyncIterator[int]) -> None:
        """Saving memories and the SessionEnd hooks may take a while, and a signal cuts it short."""

        async def hurry() -> None:
            await anext(signals)
            hurry_session_end(self._controller.agent)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(hurry)
            await self._controller.release(self._controller.agent, self._progress)
            nursery.cancel_scope.cancel()

    def _progress(self, text: str) -> None:
        if self._is_screen_open:
            self._screen.show(blocks.styled(text, "dim"))
        else:
            self._printer.note(text)

    async def _approve(self, call: ToolCall, reason: str) -> Approval:
        self._controller.narrator.previewed.add(call.id)
        agent = self._controller.agent
        return await self._questions.approve(blocks.preview(session_of(agent).tools, call, agent.cwd), reason)
