"""A service whose every refund waits for approval: python refund_desk.py FOLDER TURNS [LINES]

It logs to FOLDER/log. Once that has LINES lines, nobody answers any more.
"""

import sys
from pathlib import Path
from uuid import uuid4

import trio

from fc_agent import DEFER, FileStore, open_harness, tool
from fc_core.messages import AssistantMessage, Text, ToolCall, ToolResult
from fc_core.outcomes import Answer

FOLDER, TURNS = Path(sys.argv[1]), int(sys.argv[2])
LINES = int(sys.argv[3]) if sys.argv[3:] else 10**9


def log(*words):
    with (FOLDER / "log").open("a") as file:
        file.write(" ".join(words) + "\n")


@tool(needs_approval=True)
async def refund(order: str) -> str:
    """Pays an order back."""
    await trio.sleep(0.002)
    log("paid", order)
    await trio.sleep(0.002)
    return f"Paid {order}."


async def model(request, attempt):
    if isinstance(request.messages[-1], ToolResult):
        return Answer(AssistantMessage((Text("That is settled."),)))
    orders = [uuid4().hex[:12] for _ in range(2)]
    return Answer(AssistantMessage(tuple(ToolCall(each, "refund", {"order": each}) for each in orders)), "tool_calls")


async def main():
    settings, store = {"profile": "bare", "provider": "p", "model": "m"}, FileStore()
    async with open_harness(settings, store=store, providers={"p": model}, tools=[refund], approve=DEFER) as harness:
        agent = await (harness.resume("s") if store.journal_paths() else harness.create(FOLDER, session_id="s"))
        log("opened", *(call.id for call in agent.pending))
        for _ in range(TURNS):
            if not agent.pending:
                await agent.run("Refund my orders.")
            while agent.pending:
                log("waits", order := agent.pending[0].id)
                await trio.sleep(0.004 if (FOLDER / "log").read_text().count("\n") < LINES else 600)
                log("approved" if (is_approved := order[0] < "c") else "declined", order)
                await agent.answer(order, is_approved)


trio.run(main)
