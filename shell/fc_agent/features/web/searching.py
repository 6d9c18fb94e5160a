"""Searches the web, by SearXNG or by the provider's own tool, and turns what was found into plain text.

The provider is asked in a request of its own. Its result blocks are signed and bound to one vendor, so in the
conversation they could be neither pruned nor taken to another model.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from fc_agent.base.errors import AgentError
from fc_agent.features.web.fetching import host_of, parse_url
from fc_agent.providers.addresses import url_for
from fc_agent.providers.listing import Endpoint, at
from fc_agent.providers.network import NETWORK_ERRORS, decompressed, root_cause
from fc_agent.runtime.tool import ToolContext, ToolError
from fc_core.config import Route
from fc_core.jsonvalue import JsonObject, parse_json
from fc_core.messages import ToolCall
from fc_core.policies.permissions import judge_in
from fc_core.policies.permissions.access import Access
from fc_core.usage import NO_USAGE, Usage

_TASK = "Search the web for the following. Report briefly what the pages say, with exact names and versions.\n\n"
_MAX_SOURCES = 10
_MAX_BYTES = 5_000_000
_OUTPUT_CAP = 8_000
_PATIENCE_S = 170


class _Source(NamedTuple):
    url: str
    title: str = ""
    excerpt: str = ""


class _Found(NamedTuple):
    sources: list[_Source]
    summary: str = ""
    usage: Usage = NO_USAGE
    problem: str = ""
    """Why having no sources would not mean that the web has none."""


async def by_searxng(base_url: str, query: str, context: ToolContext) -> str:
    url = f"{base_url.rstrip('/').removesuffix('/search')}/search"
    client, body = context.session.connections.client_for(base_url), bytearray()
    try:
        async with client.stream("GET", url, params={"q": query, "format": "json"}) as response:
            async for piece in decompressed(response):
                body += piece
                if len(body) > _MAX_BYTES:
                    raise ToolError(f"{url} sent more than {_MAX_BYTES:,} bytes. Check the setting web_search.")
    except (*NETWORK_ERRORS, httpx.InvalidURL) as error:
        raise ToolError(f"Cannot search at {url}: {str(root_cause(error)) or type(error).__name__}") from None
    page = parse_json(body.decode("utf-8-sig", "replace")).value_or(None)
    if not response.is_success or not isinstance(at(page, "results"), list):
        raise ToolError(
            f"{url} answered {response.status_code} without search results. The setting web_search must name a "
            "SearXNG server that has json among its search.formats."
        )
    sources = [_Source(*(_text(each, key) for key in ("url", "title", "content"))) for each in _list(page, "results")]
    engines = _list(page, "unresponsive_engines")
    silent = ", ".join(": ".join(map(str, each)) if isinstance(each, list) else str(each) for each in engines)
    return _as_text(_Found(sources, problem=f"These engines did not answer: {silent:.300}" if silent else ""), context)


async def by_provider(route: Route, query: str, context: ToolContext) -> str:
    session, (request, read) = context.session, _DIALECTS[route.dialect]
    path, body = request(route, _TASK + query)
    try:
        endpoint = Endpoint(route, session.options, session.environ, session.connections)
        found = read(await endpoint.ask(url_for(route.base_url, path), body, _PATIENCE_S))
    except AgentError as error:
        raise ToolError(f"The search failed. {error}") from None
    session.report_spending(context.effect, found.usage)
    return _as_text(found, context)


def _as_text(found: _Found, context: ToolContext) -> str:
    if found.problem and not found.sources:
        raise ToolError(f"The search failed. {found.problem}")
    distinct: dict[str, _Source] = {}
    for source in found.sources:
        distinct.setdefault(source.url, source)
    allowed = [source for source in distinct.values() if _may_show(source.url, context)]
    entries = [
        "\n".join(filter(None, (f"- {_line(each.title)} <{each.url}>".replace("  ", " "), _line(each.excerpt))))
        for each in allowed[:_MAX_SOURCES]
    ]
    withheld = len(distinct) - len(allowed)
    notes = [f"[Left out {withheld} of the sources, which cannot or may not be fetched.]"] if withheld else []
    return "\n\n".join(filter(None, (found.summary.strip(), "\n".join(entries + notes) or "No pages were found.")))


def _may_show(url: str, context: ToolContext) -> bool:
    with suppress(ToolError):
        call = ToolCall(context.call_id, "websearch", {})
        return judge_in(context.session.state).judge(call, Access(hosts=(host_of(parse_url(url)),))).decision != "deny"
    return False


# Each dialect's request and reply. The fees are the vendors' list prices for one search.


def _ask_anthropic(route: Route, task: str) -> tuple[str, JsonObject]:
    # Called directly, the tool needs no code execution, which not every model has.
    tool = {"type": "web_search_20260318", "name": "web_search", "max_uses": 3, "allowed_callers": ["direct"]}
    messages = [{"role": "user", "content": task}]
    cap = min(_OUTPUT_CAP, route.max_output)
    return "/messages", {"model": route.model, "max_tokens": cap, "messages": messages, "tools": [tool]}


def _read_anthropic(reply: Any) -> _Found:
    blocks, counts = _list(reply, "content"), at(reply, "usage")
    results = _of_type(blocks, "web_search_tool_result")
    cited = [each for block in blocks for each in _list(block, "citations")]
    listed = [each for block in results for each in _list(block, "content")]
    errors = [code for block in results if (code := _text(block, "content", "error_code"))]
    read, written = _count(counts, "cache_read_input_tokens"), _count(counts, "cache_creation_input_tokens")
    fees = 0.01 * _count(counts, "server_tool_use", "web_search_requests")
    return _Found(
        [_Source(_text(each, "url"), _text(each, "title"), _text(each, "cited_text")) for each in cited + listed],
        "".join(_text(block, "text") for block in _of_type(blocks, "text")),
        Usage(_count(counts, "input_tokens") + read + written, _count(counts, "output_tokens"), read, written, 0, fees),
        f"The provider says: {errors[0]}." if errors else "" if results else _NO_SEARCH,
    )


def _ask_openai(route: Route, task: str) -> tuple[str, JsonObject]:
    return "/responses", {
        "model": route.model,
        "input": task,
        "tools": [{"type": "web_search"}],
        "include": ["web_search_call.action.sources"],
        "max_output_tokens": min(_OUTPUT_CAP, route.max_output),
        "store": False,
    }


def _read_openai(reply: Any) -> _Found:
    items, counts = _list(reply, "output"), at(reply, "usage")
    calls = [each for each in _of_type(items, "web_search_call") if at(each, "status") == "completed"]
    parts = [part for message in _of_type(items, "message") for part in _list(message, "content")]
    cited = [each for part in parts for each in _of_type(_list(part, "annotations"), "url_citation")]
    listed = [each for call in calls for each in _list(call, "action", "sources")]
    return _Found(
        [_Source(_text(each, "url"), _text(each, "title")) for each in cited + listed],
        "".join(_text(part, "text") for part in parts),
        Usage(
            _count(counts, "input_tokens"),
            _count(counts, "output_tokens"),
            _count(counts, "input_tokens_details", "cached_tokens"),
            _count(counts, "input_tokens_details", "cache_write_tokens"),
            _count(counts, "output_tokens_details", "reasoning_tokens"),
            0.01 * sum(at(call, "action", "type") == "search" for call in calls),
        ),
        _text(reply, "error", "message") or ("" if calls else _NO_SEARCH),
    )


def _ask_gemini(route: Route, task: str) -> tuple[str, JsonObject]:
    return f"/models/{quote(route.model.removeprefix('models/'), safe='')}:generateContent", {
        "contents": [{"role": "user", "parts": [{"text": task}]}],
        "tools": [{"googleSearch": {}}],
        "generationConfig": {"maxOutputTokens": min(_OUTPUT_CAP, route.max_output)},
    }


def _read_gemini(reply: Any) -> _Found:
    candidate, counts = next(iter(_list(reply, "candidates")), None), at(reply, "usageMetadata")
    queries, pages = (_list(candidate, "groundingMetadata", key) for key in ("webSearchQueries", "groundingChunks"))
    prompt, output, cached, thoughts = (
        _count(counts, f"{name}TokenCount") for name in ("prompt", "candidates", "cachedContent", "thoughts")
    )
    return _Found(
        [_Source(_text(each, "web", "uri"), _text(each, "web", "title")) for each in pages],
        "".join(_text(part, "text") for part in _list(candidate, "content", "parts") if not at(part, "thought")),
        Usage(prompt, output + thoughts, cached, 0, thoughts, 0.014 * len(queries)),
        "" if queries else _NO_SEARCH,
    )


_NO_SEARCH = "The provider answered without searching. Try other words."
_DIALECTS: dict[str, tuple[Callable[[Route, str], tuple[str, JsonObject]], Callable[[Any], _Found]]] = {
    "anthropic": (_ask_anthropic, _read_anthropic),
    "openai-responses": (_ask_openai, _read_openai),
    "gemini": (_ask_gemini, _read_gemini),
}


def _list(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := at(value, *keys), list) else []


def _text(value: Any, *keys: str) -> str:
    return found if isinstance(found := at(value, *keys), str) else ""


def _count(value: Any, *keys: str) -> int:
    return found if type(found := at(value, *keys)) is int and 0 < found < 2**40 else 0


def _of_type(items: Iterable[Any], kind: str) -> list[Any]:
    return [each for each in items if at(each, "type") == kind]


def _line(text: str) -> str:
    return " ".join(text.split())[:400]
