"""`!command`: the person's own command, whose output the model sees with their next message."""

import codecs
import os

from fc_agent import Agent, AgentError
from fc_agent.cli.terminal import blocks
from fc_agent.cli.terminal.screen import Screen
from fc_agent.workspace.processes import StartError, command_environment, run_process
from fc_core.messages import UserMessage

_KEPT_CHARS = 30_000


async def run_for_context(command: str, agent: Agent, screen: Screen) -> None:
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
