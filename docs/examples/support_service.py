"""A support agent behind FastAPI. Any number of these can serve one database, and any one may be killed.

FC_AGENT_STORE=postgresql://... uvicorn --factory support_service:create_app
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from fc_agent import DEFER, Frame, SessionError, SqlStore, ToolContext, TurnResult, aio, as_json, tool
from fc_agent.testing import Cassette
from fc_core.events import AttemptFailed

SETTINGS = {"profile": "bare", "system_prompt": "You are a shop's support agent. Refund an order only when asked."}


class Resolution(BaseModel):
    message: str
    refunded_orders: list[int]


@tool(needs_approval=True)
def refund(order: int, context: ToolContext) -> str:
    """Refund one of the customer's orders."""
    with open("refunds.txt", "a") as ledger:  # Your payment provider goes here.
        print(context.deps, order, file=ledger)
    return f"Order {order} is refunded."


def outcome(result: TurnResult[Resolution]) -> dict[str, Any]:
    return {
        "chat": result.session_id,
        "status": result.stop_reason,
        "pending": [{"id": call.id, "tool": call.name, "arguments": call.arguments} for call in result.pending],
        "resolution": result.output.model_dump() if result.output else None,
    }


async def open_chat(request: Request, user: str, chat: str) -> AsyncIterator[aio.Agent]:
    """The agent lives for one request. Your login must check `user`, and keep the approvals to your staff."""
    harness: aio.Harness = request.state.harness
    if chat == "new":
        agent = await harness.create(metadata={"owner": user}, deps=user)
    elif chat in [each.id for each in await harness.sessions(owner=user)]:
        agent = await harness.resume(chat, deps=user)
    else:
        raise HTTPException(404, "There is no such chat.")
    async with agent:
        yield agent


Chat = Annotated[aio.Agent, Depends(open_chat)]


def create_app(cassette: Cassette | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, aio.Harness]]:
        store = SqlStore(os.environ["FC_AGENT_STORE"])
        async with aio.open_harness(SETTINGS, tools=[refund], store=store, approve=DEFER, cassette=cassette) as harness:
            yield {"harness": harness}

    app = FastAPI(lifespan=lifespan)
    # The chat is open in another request, or the call has had its answer.
    app.add_exception_handler(SessionError, lambda _, error: JSONResponse({"detail": str(error)}, 409))

    @app.post("/users/{user}/chats/{chat}")
    async def say(agent: Chat, text: Annotated[str, Body(embed=True, pattern=r"\S")]) -> StreamingResponse:
        if agent.pending:
            raise HTTPException(409, "This chat waits for an approval.")

        async def events() -> AsyncIterator[str]:
            async with agent.stream(text, output_type=Resolution) as turn:
                async for update in turn:
                    if isinstance(update, Frame) and update.kind == "text":  # The rest is not for customers.
                        yield f"data: {json.dumps(as_json(update))}\n\n"
                    elif isinstance(update, AttemptFailed):  # The client drops the text of this attempt.
                        yield "event: discard\ndata: {}\n\n"
            yield f"event: result\ndata: {json.dumps(outcome(turn.result))}\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    @app.post("/users/{user}/chats/{chat}/approvals/{call_id}")
    async def decide(agent: Chat, call_id: str, approved: Annotated[bool, Body(embed=True)]) -> dict[str, Any]:
        return outcome(await agent.answer(call_id, approved, output_type=Resolution))

    return app
