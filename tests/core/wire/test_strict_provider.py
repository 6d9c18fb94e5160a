"""Other tests trust the loopback provider to refuse bad requests, so each refusal is shown here."""

import json

import httpx
import pytest

from support.provider import Provider, cut, http_error, no_stop, raw, stall

CHAT, ANTHROPIC = "/chat/completions", "/messages"
HI = {"role": "user", "content": "hi"}
SAID = {"role": "assistant", "content": "ok"}
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False, headers={"anthropic-version": "2023-06-01"}) as client:
        yield client


def body(*messages):
    return json.dumps({"model": "m", "max_tokens": 1, "messages": messages})


def pair(path, arguments="{}"):
    if path == CHAT:
        calls = [{"id": "c", "function": {"name": "a", "arguments": arguments}}]
        return {"role": "assistant", "tool_calls": calls}, {"role": "tool", "tool_call_id": "c", "content": "r"}
    use = {"type": "tool_use", "id": "c", "name": "a", "input": {} if arguments == "{}" else arguments}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "r"}
    return {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}


def refusals(path):
    asked, answered = pair(path)
    yield path, "unpaired calls", body(HI, asked, HI, answered)
    yield path, "unpaired result", body(HI, answered)
    yield path, "repeated call id", body(HI, asked, answered, asked, answered)
    yield path, "empty message", body(HI | {"content": ""})
    yield path, "empty text block", body(HI | {"content": [{"type": "text", "text": " "}]})
    yield path, "invalid JSON in the body", "{"
    yield path, "invalid JSON in a call's arguments", body(HI, *pair(path, '{"a'))
    yield path, "lone surrogate", body(HI | {"content": "\ud800"})
    yield path, "final assistant message", body(HI, SAID)


@pytest.mark.parametrize(
    ("path", "reason", "content"),
    [
        *refusals(CHAT),
        *refusals(ANTHROPIC),
        (ANTHROPIC, "too many cache breakpoints", body(HI | {"content": [MARKED] * 5})),
        (ANTHROPIC, "unsigned thinking", body(HI, SAID | {"content": [{"type": "thinking", "thinking": "a"}]}, HI)),
        (ANTHROPIC, "misplaced system", body(HI, HI | {"role": "system"}, HI)),
        (CHAT, "script ran out", body(HI)),
    ],
)
def test_it_refuses(client, path, reason, content):
    with Provider([]) as provider:
        assert client.post(provider.url + path, content=content).status_code == 400
    assert [reason in each for each in provider.refused] == [True]


@pytest.mark.parametrize("path", [CHAT, ANTHROPIC])
def test_it_plays_its_script_on_one_connection_and_notices_a_changed_prefix(client, path):
    with Provider([lambda request: request.text, http_error(429), raw("abc", chunk=1)]) as provider:
        url = provider.url + path
        assert "hi" in client.post(url, content=body(HI)).text
        assert client.post(url, content=body(HI, *pair(path))).status_code == 429
        provider.assert_prefix_stable()
        assert client.post(url, content=body(HI, SAID, HI)).text == "abc"
        assert client.get(provider.url + "/models").status_code == 404
        provider.get["/v1/models"] = {"data": []}
        assert client.get(provider.url + "/models").json() == {"data": []}
    assert (provider.connections, len(provider.requests), provider.requests[1].results) == (1, 3, ["r"])
    with pytest.raises(AssertionError, match="changes block 1"):
        provider.assert_prefix_stable()


def test_its_broken_endings(client):
    with Provider([cut("a"), stall("a"), no_stop("a")]) as provider:
        with pytest.raises(httpx.RemoteProtocolError):
            client.post(provider.url + CHAT, content=body(HI))
        with pytest.raises(httpx.ReadTimeout):
            client.post(provider.url + CHAT, content=body(HI), timeout=httpx.Timeout(10, read=0.3))
        assert '"stop"' not in client.post(provider.url + CHAT, content=body(HI)).text
