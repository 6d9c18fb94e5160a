"""`websearch`: its requests fit the SDKs' types, and the replies that it is tested on fit them too."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

import fc_agent
from dialects.test_sdk_types import sdk_faults
from fc_agent.features.web import search_address
from fc_agent.settings.presets import PRESETS
from fc_agent.testing import Cassette
from fc_core.config import Route
from support.provider import Provider, call

PAGE = {"url": "https://trio.example/news", "title": "Trio 1.0"}
OTHER = {"url": "https://denied.example/", "title": "Elsewhere"}
REPLIES = {
    "anthropic": {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "stop_reason": "end_turn",
        "content": [
            {
                "type": "web_search_tool_result",
                "tool_use_id": "s",
                "content": [{"type": "web_search_result", "encrypted_content": "x", **each} for each in (PAGE, OTHER)],
            },
            {"type": "text", "text": "It is out."},
        ],
        "usage": {
            "input_tokens": 9000,
            "output_tokens": 100,
            "server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0},
        },
    },
    "openai-responses": {
        "id": "r",
        "object": "response",
        "created_at": 0,
        "model": "m",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "access_programs": None,
        "output": [
            {
                "type": "web_search_call",
                "id": "s",
                "status": "completed",
                "action": {"type": "search", "query": "q", "sources": [{"type": "url", "url": OTHER["url"]}]},
            },
            {
                "type": "message",
                "id": "m",
                "role": "assistant",
                "status": "completed",
                "content": [
                    {
                        "type": "output_text",
                        "text": "It is out.",
                        "annotations": [{"type": "url_citation", "start_index": 0, "end_index": 1, **PAGE}],
                    }
                ],
            },
        ],
        "usage": {
            "input_tokens": 9000,
            "output_tokens": 100,
            "total_tokens": 9100,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    },
    "gemini": {
        "candidates": [
            {
                "content": {"role": "model", "parts": [{"text": "It is out."}]},
                "groundingMetadata": {
                    "webSearchQueries": ["q"],
                    "groundingChunks": [
                        {"web": {"uri": each["url"], "title": each["title"]}} for each in (PAGE, OTHER)
                    ],
                },
            }
        ],
        "usageMetadata": {"promptTokenCount": 9000, "candidatesTokenCount": 100},
    },
}
REPLY_TYPES = {
    "anthropic": ("anthropic.types", "Message"),
    "openai-responses": ("openai.types.responses", "Response"),
    "gemini": ("google.genai.types", "GenerateContentResponse"),
}


class Searching(Provider):
    """A provider that also answers the side request."""

    def __init__(self, reply, script=None):
        super().__init__(script or [call("websearch", query="trio & c++"), "Done."])
        self.reply, self.searches = reply, []

    def __enter__(self):
        super().__enter__()
        owner, inner = self, self._server.RequestHandlerClass

        class Handler(inner):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if b"Search the web for" in body:
                    owner.searches.append((self.path, self.headers, json.loads(body)))
                    return send(self, 200, owner.reply)
                stream, self.rfile = self.rfile, io.BytesIO(body)
                try:
                    return super().do_POST()
                finally:
                    self.rfile = stream

        self._server.RequestHandlerClass = Handler
        return self


def send(handler, status, value):
    body = json.dumps(value).encode()
    handler.send_response(status)
    handler.send_header("content-length", str(len(body)))
    handler.end_headers()
    handler.wfile.write(body)


@pytest.fixture
def searxng():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.queries.append(parse_qs(urlsplit(self.path).query))
            send(self, *server.reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.queries, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.reply = 200, {"results": [PAGE | {"content": "Now\nstable"}, OTHER]}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(tmp_path):
    def run(provider, dialect="anthropic", cassette=None, **settings):
        settings = {
            "provider": dialect,
            "model": "test",
            "base_url": provider.url,
            "web_search": "provider",
            "models": {"test": {"price": {"input": 1, "output": 10}}},
            "permissions.allow": ["WebSearch"],
            "permissions.deny": ["WebFetch(domain:denied.example)"],
            **settings,
        }
        environ = {"HOME": str(tmp_path / "home"), "FC_AGENT_HOME": str(tmp_path / "home")}
        environ[PRESETS[dialect].key_variable] = "sk-loopback-0123456789"
        (tmp_path / "work").mkdir(exist_ok=True)
        return fc_agent.run("Look it up.", tmp_path / "work", settings=settings, environ=environ, cassette=cassette)

    return run


@pytest.mark.parametrize(("dialect", "fee"), [("anthropic", 0.01), ("openai-responses", 0.01), ("gemini", 0.014)])
def test_a_provider_searches_in_a_side_request_that_is_counted_and_plays_back(ask, tmp_path, dialect, fee):
    module, name = REPLY_TYPES[dialect]
    getattr(pytest.importorskip(module), name).model_validate(REPLIES[dialect])
    with Searching(REPLIES[dialect]) as provider, Cassette(tmp_path / "tape", mode="once") as tape:
        result = ask(provider, dialect, tape)
    [(_, headers, body)], seen = provider.searches, provider.requests[-1].text
    assert sdk_faults(dialect, body) == []
    assert "sk-loopback-0123456789" in str(headers) and "Look it up" not in str(body)
    assert "It is out." in seen and PAGE["url"] in seen and OTHER["url"] not in seen
    assert result.usage.input > 9000 and result.usage.fees_usd == fee
    assert result.cost_usd >= fee + 0.009 + 0.001
    with Cassette(tmp_path / "tape") as tape:
        played = ask(provider, dialect, tape)
    assert (played.text, played.usage, len(provider.searches)) == ("Done.", result.usage, 1)


def test_fees_count_against_the_cost_cap(ask):
    with Searching(REPLIES["anthropic"] | {"usage": {"server_tool_use": {"web_search_requests": 30}}}) as provider:
        assert ask(provider, max_cost=0.2).stop_reason == "budget"


@pytest.mark.parametrize(
    "reply",
    [
        {"content": [{"type": "text", "text": "From memory."}]},
        {"content": [{"type": "web_search_tool_result", "content": {"error_code": "unavailable"}}]},
        [1],
    ],
)
def test_a_search_that_did_not_happen_is_an_error(ask, reply):
    with Searching(reply) as provider:
        ask(provider)
    assert "The search failed" in provider.requests[-1].text and "From memory" not in provider.requests[-1].text


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions.allow": []},
        {"mode": "explore"},
        {"mode": "danger", "permissions.deny": ["WebSearch"]},
        {"mode": "danger", "permissions.deny": ["WebFetch(domain:127.0.0.1)"]},
    ],
)
def test_it_follows_the_rules_for_the_network(ask, settings):
    with Searching(REPLIES["anthropic"]) as provider:
        assert [each.name for each in ask(provider, **settings).denials] == ["websearch"]
    assert provider.searches == []


def test_searxng_serves_any_model(ask, searxng):
    def seen():
        with Searching(None) as provider:
            ask(provider, "openai-chat", web_search=searxng.url)
        return provider.requests[-1].text

    assert f"Trio 1.0 <{PAGE['url']}>" in seen()
    assert searxng.queries == [{"q": ["trio & c++"], "format": ["json"]}]
    searxng.reply = 403, "Forbidden"
    assert "search.formats" in seen()
    searxng.reply = 200, {"results": [], "unresponsive_engines": [["bing", "timeout"]]}
    assert "The search failed. These engines did not answer: bing: timeout" in seen()
    searxng.reply = 200, {"results": []}
    assert "No pages were found" in seen()


def test_it_is_offered_only_where_it_can_work(ask):
    routes = {name: Route(name, preset.dialect, "m", preset.base_url) for name, preset in PRESETS.items()}
    offered = {name for name, route in routes.items() if search_address("auto", route)}
    assert offered == {"anthropic", "openai", "openai-responses", "gemini"}
    assert search_address("off", routes["anthropic"]) is None
    with Provider(["Hello."]) as provider:
        ask(provider, web_search="auto")
        assert "websearch" not in provider.requests[0].raw.decode()
        with pytest.raises(fc_agent.SettingsError, match="SearXNG URL"):
            ask(provider, web_search="auto", tools=["websearch"])
        with pytest.raises(fc_agent.SettingsError, match="web_search must be"):
            ask(provider, web_search="localhost:8888")
