"""The built-in slash commands."""

import difflib
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

import trio

from fc_agent import AgentError
from fc_agent.cli.terminal import blocks, screen_commands
from fc_agent.runtime.context import PluginContext
from fc_agent.runtime.driver import describe_exception
from fc_agent.runtime.plugin import SlashCommand
from fc_agent.settings.presets import named_provider
from fc_agent.storage.sql import OwnStore
from fc_agent.storage.summaries import Summary, summaries
from fc_agent.views.printing import one_line
from fc_agent.views.wording import ABOUT_MODES, cost_phrase, counted
from fc_core.config import MODES
from fc_core.jsonvalue import clean_text

if TYPE_CHECKING:
    from fc_agent import Rewound
    from fc_agent.cli.terminal.controller import Controller

_SESSIONS_OFFERED = 30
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
    """Of two with one name, a command wins over a prompt, and else the first."""
    offered = [command for plugin in context.plugins for command in plugin.slash_commands(context)]
    found: dict[str, SlashCommand] = {}
    for command in sorted(offered, key=lambda each: each.is_prompt):
        if command.name in BUILT_IN or (not found.setdefault(command.name, command).is_prompt and command.is_prompt):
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
            controller.screen.show(blocks.styled(f"  {name:<11} ", "cyan") + blocks.styled(text, "default"))


async def _configure(controller: "Controller", changes: dict[str, Any]) -> None:
    await controller.agent.configure(changes)
    controller.settings |= changes


async def _model(controller: "Controller", name: str) -> None:
    if name and (route := controller.agent.state.route):
        changes: dict[str, Any] = {"model": name}
        if (provider := named_provider(name)) and provider != route.provider:
            if controller.settings.get("base_url"):
                provider = route.provider  # A gateway's names have slashes, and its address suits no other provider.
            else:
                changes["model"] = name.partition("/")[2]
            changes["provider"] = provider
        await _configure(controller, changes)
    if route := controller.agent.state.route:
        hint = "" if name else " Change it with /model NAME or /model PROVIDER/NAME."
        _say(controller, f"The model is {route.model}, through {route.provider}.{hint}")


async def _mode(controller: "Controller", mode: str) -> None:
    if not mode:
        title = f"The mode is {controller.agent.state.config.mode}. Change it to:"
        labels = [f"{each}: {ABOUT_MODES[each]}" for each in MODES]
        if (index := await controller.questions.pick(title, labels)) is None:
            return
        mode = MODES[index]
    if mode not in MODES:
        raise AgentError(f"There is no mode {mode!r}. The modes are: {', '.join(MODES)}.")
    await _configure(controller, {"mode": mode})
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
        found = await trio.to_thread.run_sync(_sessions_here, store, controller)
        if not found:
            raise AgentError("No other session has run in this directory.")
        if (index := await controller.questions.pick("Resume which session?", list(map(_label, found)))) is None:
            return
        given = found[index].info.id
    agent = await controller.harness.resume(store.complete_id(given), settings=controller.settings)
    await controller.switch_to(agent, f"Resumed {agent.session_id}")


def _sessions_here(store: OwnStore, controller: "Controller") -> list[Summary]:
    here, current = str(controller.agent.cwd), controller.agent.session_id
    others = (each for each in summaries(store) if each.info.cwd == here and each.info.id != current)
    return list(islice((each for each in others if each.turns and not each.info.depth), _SESSIONS_OFFERED))


def _label(summary: Summary) -> str:
    turns = counted(summary.turns, "turn")
    return f"{datetime.fromtimestamp(summary.updated):%b %d %H:%M}  {turns:<9} {one_line(summary.first_prompt, 48)}"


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
    conversation, files = True, False
    if plan.files:  # Otherwise there is nothing to choose, and nothing to lose: this session stays stored.
        _say(controller, f"Going back to {point} would give:\n{_files(plan)}")
        if (index := await controller.questions.pick("Rewind what?", list(_REWINDS))) is None:
            return
        conversation, files = list(_REWINDS.values())[index]
    done = await harness.rewind(
        source, turn=plan.turn, conversation=conversation, files=files, settings=controller.settings
    )
    _say(controller, _files(done) or "No file was changed.")
    if done.session_id:
        await controller.switch_to(harness.agents[done.session_id], f"Back at {point}", is_rewind=True)


def _files(rewound: "Rewound") -> str:
    lines = [f"  {each.outcome:<9}{each.path}{each.reason and f' ({each.reason})'}" for each in rewound.files]
    return "\n".join(lines)


def _turn(given: str) -> int | None:
    if given and not re.fullmatch(r"[0-9]{1,9}", given):
        raise AgentError(f"{given!r} is not the number of a turn. Give the last one to keep, or nothing.")
    return int(given) if given else None


def _require_idle(controller: "Controller") -> None:
    if controller.agent.status == "running":
        raise AgentError("A turn is running. Wait for it, or cancel it with Esc.")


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
    "mode": ("Change what it may do without asking", _mode),
    "compact": ("Summarise the older history; say what to keep", _compact),
    "clear": ("Start a new session", _clear),
    "resume": ("Go on with another session", _resume),
    "fork": ("Go on in a copy of this session", _fork),
    "rewind": ("Undo the last turn, or all after turn N", _rewind),
    "diff": ("Show what this session changed, or turn N, or the last", screen_commands.diff),
    "copy": ("Copy the last answer", screen_commands.copy),
    "usage": ("Show tokens and cost", _usage),
    "exit": ("Leave", _exit),
}
