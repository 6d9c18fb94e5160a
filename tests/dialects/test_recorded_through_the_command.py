"""Real providers' responses through `fc-agent run`, if a collection of them lies beside the repository."""

import json
import zlib
from pathlib import Path

import pytest

from support.provider import Provider, raw

RECORDED = Path(__file__).resolve().parents[3] / "shared" / "recorded"
CASES = sorted(f"{path.parts[-3]}/{path.parts[-2]}" for path in RECORDED.glob("*/*/case.json"))
CHUNKS = (1, 2, 3, 7, 61, 1000, None)


@pytest.mark.skipif(not CASES, reason="no recorded responses beside the repository")
@pytest.mark.parametrize("name", CASES)
def test_a_recorded_response_gives_its_expected_result(cli, name):
    case, body = json.loads((RECORDED / name / "case.json").read_bytes()), (RECORDED / name / "body").read_bytes()
    headers = case["headers"] | {"content-type": case["content_type"]}
    first = [raw(body, case["status"], headers, CHUNKS[zlib.crc32(name.encode()) % len(CHUNKS)])]
    cli.settings(recovery={"attempts": 1})
    # A server that refuses a request as too long refuses it again after compaction has had its try.
    rest = first[0] if "error" in case["expect"] else "Done."
    with Provider(lambda request: first.pop() if first else rest) as provider:
        done = cli.run(provider, "Go.", dialect=name.partition("/")[0])
    expect = case["expect"]
    outcome = next(line for line in done.lines if line["type"] in ("assistant/message", "assistant/attempt"))
    if "error" in expect:
        assert outcome["error"]["kind"] == done.result["error"]["kind"] == expect["error"]
        assert (done.returncode, done.result["text"], done.events("tool/call")) == (1, "", [])
        return
    calls = [{"name": each["name"], "arguments": each["arguments"]} for each in outcome["tool_calls"]]
    assert calls == expect["tool_calls"]
    for field in ("text", "reasoning", "finish"):
        assert outcome[field] == expect[field]
    assert outcome["usage"] == (expect["usage"] or dict.fromkeys(outcome["usage"], 0))
    if expect["finish"] == "tool_calls":  # The strict provider took the recorded answer back.
        assert len(provider.requests[1].results) == len(calls)
        assert done.result["text"] == "Done."
