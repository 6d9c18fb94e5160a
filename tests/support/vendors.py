"""A `Provider` at any path, which also refuses what one particular vendor, model or chat template refuses."""

import json
from contextlib import asynccontextmanager

from fc_agent import FileStore, open_harness
from fc_core import replay
from fc_core.policies import default_policies
from support.provider import Provider, _Handler, http_error
from support.provider_agents import echo

_ENDINGS = {
    "/chat/completions": "openai-chat",
    "/messages": "anthropic",
    ":streamRawPredict": "anthropic",
    "/responses": "openai-responses",
    ":streamGenerateContent": "gemini",
}


class Vendor(Provider):
    """`refuse` gets the path, headers and JSON of each POST, and may return a reply. `seen` keeps all three."""

    def __init__(self, script=lambda _: "Done.", refuse=lambda *_: None):
        super().__init__(script)
        self.refuse, self.seen = refuse, []

    def __enter__(self):
        super().__enter__()
        self._server.RequestHandlerClass = _AnyPath
        self.root = self.url.removesuffix("/v1")
        return self

    @property
    def paths(self):
        return [path for path, _, _ in self.seen]


class _AnyPath(_Handler):
    def do_POST(self):
        vendor, raw = self.server.provider, self.rfile.read(int(self.headers["content-length"]))
        headers, body = {name.lower(): value for name, value in self.headers.items()}, json.loads(raw)
        vendor.seen.append((self.path, headers, body))
        dialect = next((name for end, name in _ENDINGS.items() if self.path.partition("?")[0].endswith(end)), None)
        if (refusal := vendor.refuse(self.path, headers, body)) or dialect is None:
            self._send(refusal or http_error(404, "no such path"))
            return
        if self.path.endswith("RawPredict"):
            raw = json.dumps({"model": self.path.rpartition("/")[2], **body}).encode()
            headers = {**headers, "anthropic-version": body.get("anthropic_version")}
        reply, number, request = vendor._answer(dialect, self.path, headers, raw)
        self._send(reply, dialect, number, request)


@asynccontextmanager
async def agent_with(root, settings, resume=None, tools=(echo,), **variables):
    """Its session is replayed afterwards."""
    (root / "project").mkdir(exist_ok=True)
    environ = {"FC_AGENT_HOME": str(root / "home"), "HOME": str(root), "PATH": "/usr/bin:/bin", **variables}
    store, settings = FileStore(root / "sessions"), {"recovery.first_wait_s": 0, **settings}
    async with open_harness(settings, tools=tools, environ=environ, store=store) as harness:
        agent = await (harness.resume(resume) if resume else harness.create(root / "project"))
        yield agent
    _, records = await store.read(agent.session_id)
    assert replay(records, default_policies()) is None


def demands_alternation(path, headers, body):
    """As llama.cpp with Ministral's template, which counts neither calls nor results."""
    roles = [m["role"] for m in body["messages"] if m["role"] in ("user", "assistant") and "tool_calls" not in m]
    if roles != (["user", "assistant"] * len(roles))[: len(roles)]:
        return http_error(500, "Jinja Exception: After the optional system message, conversation roles must alternate")
    return None
