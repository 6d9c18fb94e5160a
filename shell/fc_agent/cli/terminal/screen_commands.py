"""Slash commands that need more of the screen than a plugin's text can ask for."""

import re
from typing import TYPE_CHECKING

from fc_agent import AgentError
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.narrator import jobs_of
from fc_core.messages import AssistantMessage

if TYPE_CHECKING:
    from fc_agent.cli.terminal.controller import Controller


async def diff(controller: "Controller", given: str) -> None:
    if not re.fullmatch(r"|last|[0-9]{1,9}", given):
        raise AgentError(f"{given!r} is not a turn. Give its number, or `last`, or nothing for the whole session.")
    agent = controller.agent
    turn = (agent.state.turn.number or None) if given == "last" else int(given) if given else None
    patch = await controller.harness.diff(agent.session_id, turn=turn)
    nothing = f"{'This session' if turn is None else f'Turn {turn}'} has changed no file."
    controller.screen.show(blocks.patch(patch) if patch else blocks.styled(nothing))
    if jobs_of(agent).running():
        controller.screen.show(blocks.styled("What a running job changes may be missing until it ends.", "dim"))


async def copy(controller: "Controller", arguments: str) -> None:
    messages = reversed(controller.agent.state.transcript.messages)
    text = next((each.text for each in messages if isinstance(each, AssistantMessage) and each.text.strip()), "")
    if not text:
        raise AgentError("There is no answer to copy yet.")
    controller.screen.copy(text)
    controller.screen.show(
        blocks.styled(f"Sent the last answer ({len(text):,} characters) to the terminal's clipboard.")
    )
