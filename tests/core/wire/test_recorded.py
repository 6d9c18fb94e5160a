"""The decoders against real providers' responses, if a collection of them lies beside the repository."""

import json
from pathlib import Path

import pytest

from fc_core.config import Route
from fc_core.wire import Decoder

RECORDED = Path(__file__).resolve().parents[4] / "shared" / "recorded"
CASES = sorted(path.parent for path in RECORDED.glob("*/*/case.json"))


@pytest.mark.skipif(not CASES, reason="no recorded responses beside the repository")
@pytest.mark.parametrize("size", [1, 7, 2**30])
@pytest.mark.parametrize("folder", CASES, ids=[f"{case.parent.name}/{case.name}" for case in CASES])
def test_a_recorded_response_reads_as_expected(folder, size):
    case, body = json.loads((folder / "case.json").read_bytes()), (folder / "body").read_bytes()
    decoder = Decoder(Route("p", folder.parent.name, "m"), case["status"], case.get("headers", {}))
    deltas = [delta for at in range(0, len(body), size) for delta in decoder.feed(body[at : at + size])]
    outcome, expect = decoder.finish(), case["expect"]
    if "error" in expect:
        assert outcome.kind == expect["error"]
        return
    message = outcome.message
    assert (message.text, message.reasoning, outcome.finish) == (expect["text"], expect["reasoning"], expect["finish"])
    assert "".join(delta.text for delta in deltas if delta.kind == "text") == expect["text"]
    calls = [{"name": c.name, "arguments": c.arguments} for c in message.calls if not c.fault]
    assert calls == expect["tool_calls"]
    assert all(call.id.encode() in body and (call.id or folder.parent.name == "gemini") for call in message.calls)
    assert [call.name for call in message.calls if call.fault] == expect.get("truncated_tool_calls", [])
    assert decoder.usage.as_json() == (expect["usage"] or dict.fromkeys(decoder.usage.as_json(), 0))
