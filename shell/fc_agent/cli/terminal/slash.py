"""The built-in slash commands."""

import difflib
import inspect
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import trio

from fc_agent import AgentError
from fc_agent.base.atomic import privately, write_privately
from fc_agent.cli.session_choice import recent_sessions
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.narrator import jobs_of
from fc_agent.runtime.agent import session_of
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import describe_exception
from fc_agent.runtime.plugin import SlashCommand
from fc_agent.storage.summaries import Summary
from fc_agent.views.conversation import conversation, with_prompts
from fc_agent.views.printing import json_line, one_line, text_line
from fc_agent.views.wording import ABOUT_MODES, cost_phrase
from fc_core.config import MODES
from fc_core.events import TurnStarted
from fc_core.jsonvalue import clean_text
from fc_core.messages import AssistantMessage, UserMessage

if TYPE_CHECKING:
    from fc_agent import Rewound
    from fc_agent.cli.terminal.controller import Controller

_RESERVED = ("help", "model", "mode", "compact", "clear", "resume", "fork", "rewind", "usage", "exit")
"""A user's own command may replace any built-in one but these."""
_REWINDS = {
    "The conversation and the files": (True, True),
    "Only the conversation": (True, False),
    "Only the files": (False, True),
}
_KEYS = {
    "Enter": "Send. While it works: steer its next step",
    "Alt+Enter": "Queue a message for after this turn",
    "Ctrl-J": "New line; so does \\ then Enter",
    "Ctrl-G": "Write the message in $EDITOR",
    "Ctrl-O": "Show the whole of what was cut; again for the one before",
    "Shift+Tab": "Change the mode: build, auto, plan",
    "Ctrl-R": "Search the history",
    "Up": "Edit the last queued message, or go back in history",
    "Esc": "Cancel, and take back what is queued",
    "Ctrl-D": "Leave; so does Ctrl-C twice",
    "@path": "Complete a file's name; an image is attached",
    "!command": "Run it yourself, and let the model see the output",
}


def parse(text: str) -> tuple[str, str] | None:
    """The name and arguments. A message that starts with a path, such as /etc/hosts, is no command."""
    found = re.fullmatch(r"/([^\s/]+)(?:\s+(.*))?", text, re.DOTALL)
    return (found[1], (found[2] or "").strip()) if found else None


def of_plugins(context: PluginContext) -> dict[str, SlashCommand]:
    """The plugins' commands by name.

    Where names clash, a fallback gives way to any other, and a prompt to a command. Otherwise the first wins.
    """
    offered = [command for plugin in context.plugins for command in plugin.slash_commands(context)]
    found: dict[str, SlashCommand] = {}
    for command in sorted(offered, key=lambda each: (each.is_fallback, each.is_prompt)):
        if command.is_fallback:
            found.setdefault(command.name, command)
        elif command.name in _RESERVED or (not found.setdefault(command.name, command).is_prompt and command.is_prompt):
            context.notify(f"/{command.name} is built in, so yours is not used.")
    return found


def descriptions(custom: Mapping[str, SlashCommand]) -> dict[str, str]:
    own = {name: one_line(each.description, 60) for name, each in custom.items()}
    return {name: description for name, (description, _) in BUILT_IN.items()} | own


async def text_from(command: SlashCommand, arguments: str) -> str:
    try:
        text = command.run(arguments)
        return clean_text(await text if inspect.isawaitable(text) else text)
    except AgentError:
        raise
    except Exception as error:  # A plugin's fault must not end the session.
        raise AgentError(f"/{command.name} failed: {describe_exception(error)}") from error


async def perform(controller: "Controller", name: str, arguments: str) -> None:
    name = "exit" if name == "quit" else name
    if name in controller.custom:
        return _say(controller, await text_from(controller.custom[name], arguments))
    if name not in BUILT_IN:
        near = difflib.get_close_matches(name, controller.screen.view.commands, 1)
        raise AgentError(f"There is no /{name}. " + (f"Did you mean /{near[0]}?" if near else "See /help."))
    return await BUILT_IN[name][1](controller, arguments)


def _say(controller: "Controller", text: str) -> None:
    controller.screen.show(blocks.styled(text))


async def _help(controller: "Controller", arguments: str) -> None:
    commands = {f"/{name}": text for name, text in controller.screen.view.commands.items()}
    for rows in (commands, _KEYS):
        _say(controller, "")
        for name, text in rows.items():
            controller.screen.show(blocks.styled(f"  {name:<13} ", "cyan") + blocks.styled(text, "default"))


async def _model(controller: "Controller", name: str) -> None:
    from fc_agent.cli.terminal.model_choice import changes_for, chosen_model

    def tell(hint: str = "") -> None:
        if route := controller.agent.state.route:
            _say(controller, f"The model is {route.model}, through {route.provider}.{hint}")

    if not name:
        tell(" Change it with /model NAME or /model PROVIDER/NAME.")
    if changes := await (changes_for(controller, name) if name else chosen_model(controller)):
        await controller.configure(changes)
    if changes or name:
        tell()


async def _effort(controller: "Controller", level: str) -> None:
    from fc_core.wire import Quirks

    state = controller.agent.state
    taken = list((state.route.quirks if state.route else {}).get("efforts", Quirks().efforts))
    if not taken:
        raise AgentError("This model takes no effort. Choose another with /model.")
    levels = [*taken, "default"]
    if not level:
        current = state.call.effort or "default"
        _say(controller, f"The effort is {current}.")
        if (index := await controller.questions.pick("Change it to:", levels, current=current)) is None:
            return
        level = levels[index]
    if (level := level.lower()) not in levels:
        raise AgentError(f"This model has no effort {level!r}. Use one of: {', '.join(levels)}.")
    await controller.configure({"effort": None if level == "default" else level})
    _say(controller, f"The effort is now {level}.")


async def _export(controller: "Controller", given: str) -> None:
    from fc_agent.cli.session_views import as_markdown, session_view

    agent, context = controller.agent, session_of(controller.agent).context
    usual = controller.homes.data / "exports" / f"session-{agent.session_id}.md"  # Where it cannot be committed.
    path = agent.cwd / os.path.expanduser(given) if given else usual
    entries, turn = list(conversation(await context.events())), agent.state.turn
    first = next((each.text for each in entries if each.role == "user"), "")
    ending = turn.ending.stop_reason if turn.ending else None
    summary = Summary(context.info, time.time(), turns=turn.number, stop_reason=ending, first_prompt=first)
    is_json = path.suffix.lower() == ".json"
    data = (
        json_line(session_view(summary, entries), indent=True) if is_json else text_line(as_markdown(summary, entries))
    )
    try:
        if given:
            with open(path, "xb", opener=privately) as file:
                file.write(data)
        else:
            write_privately(path, data)
    except OSError as error:
        raise AgentError(f"Cannot write {path}: {error.strerror}. Name a new file, as in: /export notes.md") from None
    _say(controller, f"The conversation is saved in {path}.")


async def _mode(controller: "Controller", mode: str) -> None:
    if not mode:
        title = f"The mode is {controller.agent.state.config.mode}. Change it to:"
        labels = [f"{each}: {ABOUT_MODES[each]}" for each in MODES]
        if (index := await controller.questions.pick(title, labels)) is None:
            return
        mode = MODES[index]
    if mode not in MODES:
        raise AgentError(f"There is no mode {mode!r}. The modes are: {', '.join(MODES)}.")
    await controller.configure({"mode": mode})
    _say(controller, f"The mode is {mode}.")


async def _compact(controller: "Controller", instructions: str) -> None:
    _require_idle(controller)
    if await controller.agent.compact(instructions) is None:
        _say(controller, "There is too little to compact.")


async def _clear(controller: "Controller", arguments: str) -> None:
    _require_idle(controller)
    agent = await controller.harness.create(controller.agent.cwd, settings=controller.settings)
    controller.created.add(agent.session_id)
    await controller.switch_to(agent, "New session")


async def _resume(controller: "Controller", given: str) -> None:
    _require_idle(controller)
    if (store := controller.store) is None:
        raise AgentError("With --no-session nothing can be resumed. Start again without it.")
    if not given:
        found = await trio.to_thread.run_sync(recent_sessions, store, controller.agent.cwd, controller.agent.session_id)
        if not found:
            raise AgentError("No other session has run in this directory.")
        if (index := await controller.questions.pick("Resume which session?", list(found.values()))) is None:
            return
        given = list(found)[index]
    agent = await controller.harness.resume(store.complete_id(given), settings=controller.settings)
    await controller.switch_to(agent, f"Resumed {agent.session_id}")


async def _fork(controller: "Controller", turn: str) -> None:
    _require_idle(controller)
    source = controller.agent
    agent = await controller.harness.fork(
        source.session_id, turn=_turn(turn), cwd=source.cwd, settings=controller.settings
    )
    await controller.switch_to(agent, f"Forked from {source.session_id}")


async def _rewind(controller: "Controller", turn: str) -> None:
    _require_idle(controller)
    harness, source = controller.harness, controller.agent.session_id
    plan = await harness.rewind(source, turn=_turn(turn), dry_run=True)
    point = f"the end of turn {plan.turn}" if plan.turn else "the start"
    in_conversation, in_files = True, False
    if plan.files:  # Otherwise there is nothing to choose, and nothing to lose: this session stays stored.
        _say(controller, f"Going back to {point} would give:\n{_files(plan)}")
        if (index := await controller.questions.pick("Rewind what?", list(_REWINDS))) is None:
            return
        in_conversation, in_files = list(_REWINDS.values())[index]
    done = await harness.rewind(
        source, turn=plan.turn, conversation=in_conversation, files=in_files, settings=controller.settings
    )
    _say(controller, _files(done) or "No file was changed.")
    if done.session_id:
        if controller.screen.has_editor:
            controller.screen.give_back(await _prompt_of(controller, plan.turn + 1))
        await controller.switch_to(harness.agents[done.session_id], f"Back at {point}", is_rewind=True)
        if plan.turn:  # The turns that were kept have just pushed the heading off the screen.
            _say(controller, f"\nThis is {point}. The rest is kept: /resume {source}")


async def _prompt_of(controller: "Controller", turn: int) -> str:
    """What the person typed to start this turn. Empty if something else started it, such as a job."""
    current = 0
    for messages, event in with_prompts(await session_of(controller.agent).context.events()):
        typed = [each.text for each in messages if isinstance(each, UserMessage) and each.source == "user"]
        if typed and current == turn:
            return "\n".join(controller.narrator.typed.get(text, text) for text in typed)
        if isinstance(event, TurnStarted):
            current = event.turn
    return ""


def _files(rewound: "Rewound") -> str:
    """A reason is given once, below its files: one test run leaves a cache in many folders."""
    by_reason: dict[str, list[str]] = {"": []}
    for each in rewound.files:
        by_reason.setdefault(each.reason, []).append(f"  {each.outcome:<9}{each.path}")
    return "\n".join("\n".join(rows) + (reason and f"\n    ({reason})") for reason, rows in by_reason.items() if rows)


def _turn(given: str) -> int | None:
    if given and not re.fullmatch(r"[0-9]{1,9}", given):
        raise AgentError(f"{given!r} is not the number of a turn. Give the last one to keep, or nothing.")
    return int(given) if given else None


def _require_idle(controller: "Controller") -> None:
    if controller.agent.status == "running":
        raise AgentError("A turn is running. Wait for it, or cancel it with Esc.")


async def _diff(controller: "Controller", given: str) -> None:
    if not re.fullmatch(r"|last|[0-9]{1,9}", given):
        raise AgentError(f"{given!r} is not a turn. Give its number, or `last`, or nothing for the whole session.")
    agent = controller.agent
    turn = (agent.state.turn.number or None) if given == "last" else int(given) if given else None
    patch = await controller.harness.diff(agent.session_id, turn=turn)
    nothing = f"{'This session' if turn is None else f'Turn {turn}'} has changed no file."
    controller.screen.show(blocks.patch(patch) if patch else blocks.styled(nothing))
    if jobs_of(agent).running():
        controller.screen.show(blocks.styled("What a running job changes may be missing until it ends.", "dim"))


async def _copy(controller: "Controller", arguments: str) -> None:
    messages = reversed(controller.agent.state.transcript.messages)
    text = next((each.text for each in messages if isinstance(each, AssistantMessage) and each.text.strip()), "")
    if not text:
        raise AgentError("There is no answer to copy yet.")
    controller.screen.copy(text)
    _say(controller, f"Sent the last answer ({len(text):,} characters) to the terminal's clipboard.")


async def _usage(controller: "Controller", arguments: str) -> None:
    narrator, route = controller.narrator, controller.agent.state.route
    usage = narrator.totals.usage
    _say(
        controller,
        f"Since this session was opened: {cost_phrase(narrator.totals.cost_usd)}\n"
        f"  input    {usage.input:,} ({usage.cache_read:,} from the cache, {usage.cache_write:,} written to it)\n"
        f"  output   {usage.output:,} ({usage.reasoning:,} reasoning)",
    )
    if route and narrator.context_tokens:
        _say(controller, f"  context  {narrator.context_tokens:,} of {route.window:,}")


async def _exit(controller: "Controller", arguments: str) -> None:
    controller.leaving.set()


BUILT_IN: dict[str, tuple[str, Callable[["Controller", str], Awaitable[None]]]] = {
    "help": ("List the commands and keys", _help),
    "model": ("Show or change the model", _model),
    "effort": ("Change how hard the model reasons", _effort),
    "mode": ("Change what it may do without asking", _mode),
    "compact": ("Summarise the older history; say what to keep", _compact),
    "clear": ("Start a new session", _clear),
    "resume": ("Go on with another session", _resume),
    "fork": ("Go on in a copy of this session", _fork),
    "rewind": ("Undo the last turn, or all after turn N", _rewind),
    "diff": ("Show what this session changed, or turn N, or the last", _diff),
    "copy": ("Copy the last answer", _copy),
    "export": ("Save the conversation as Markdown or JSON", _export),
    "usage": ("Show tokens and cost", _usage),
    "exit": ("Leave", _exit),
}
