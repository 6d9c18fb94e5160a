"""Requests against the request types of the vendors' own SDKs."""

import base64
import copy
import io
import json
from collections.abc import Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

import pytest
from PIL import Image as Picture
from typing_extensions import get_type_hints, is_typeddict

from fc_core.messages import Image, UserMessage
from support.provider import Provider, call, say
from support.provider_agents import DIALECTS, agent_on, complete, route_to

pytestmark = pytest.mark.anyio


@cache
def fields_of(kind):
    return get_type_hints(kind, include_extras=True)


def faults(value, kind, at="body"):
    """Pydantic would not do for TypedDicts: it passes unknown keys, and never looks inside an `Iterable`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return faults(value, arguments[0], at)
    if origin in (Union, UnionType):
        return min((faults(value, each, at) for each in arguments), key=len)
    if is_typeddict(kind) and isinstance(value, dict):
        fields = fields_of(kind)
        found = [
            f"{at}.{n} is missing" for n, each in fields.items() if get_origin(each) is Required and n not in value
        ]
        for name, each in value.items():
            found += faults(each, fields[name], f"{at}.{name}") if name in fields else [f"{at}.{name} is unknown"]
        return found
    if isinstance(origin, type) and issubclass(origin, Mapping):
        if isinstance(value, dict):
            return [fault for name, each in value.items() for fault in faults(each, arguments[1], f"{at}.{name}")]
    elif isinstance(origin, type) and issubclass(origin, Iterable) and isinstance(value, list):
        return [fault for n, each in enumerate(value) for fault in faults(each, arguments[0], f"{at}[{n}]")]
    fits = kind in (Any, object, type(value)) or (kind, type(value)) == (float, int)
    return [] if fits or (origin is Literal and value in arguments) else [f"{at} is not {kind}"]


def sdk_faults(dialect, body):
    if dialect == "gemini":
        return gemini_faults(body)
    module, name = {
        "anthropic": ("anthropic.types.message_create_params", "Message"),
        "openai-chat": ("openai.types.chat.completion_create_params", "Completion"),
        "openai-responses": ("openai.types.responses.response_create_params", "Response"),
    }[dialect]
    suffix = "Streaming" if body.get("stream") else "NonStreaming"
    return faults(body, getattr(pytest.importorskip(module), f"{name}CreateParams{suffix}"))


def gemini_faults(body):
    """This SDK has models, which forbid unknown keys, for each field of the body but not for the body itself."""
    types, pydantic = pytest.importorskip("google.genai.types"), pytest.importorskip("pydantic")
    model = pydantic.create_model(
        "Body",
        __config__={"extra": "forbid"},
        contents=(list[types.Content], ...),
        systemInstruction=(types.Content, None),
        tools=(list[types.Tool], None),
        generationConfig=(types.GenerationConfig, None),
    )
    try:
        model.model_validate_json(json.dumps(body))
    except pydantic.ValidationError as error:
        return error.errors()
    return []


def png(colour):
    Picture.new("RGB", (8, 8), colour).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


async def rich_requests(root, dialect, stream=True, **settings):
    """The last holds every built-in tool, results good and bad, reasoning, and images from the user and from `read`."""
    calls = call("read", file_path="a.png"), call("fail"), call("echo", id="given", text="a")
    script = [say("Looking.", *calls, reasoning="Look."), say("Red.", reasoning="So."), "Done."]
    with Provider(script) as provider:
        async with agent_on(root, route_to(provider, dialect, stream=stream) | settings) as agent:
            (root / "project" / "a.png").write_bytes(png("red"))
            await complete(
                agent, UserMessage("Compare.", (Image("image/png", base64.b64encode(png("blue")).decode()),))
            )
            await complete(agent)
    last = provider.requests[-1]
    assert sum(len(message.get("images", ())) for message in last.messages) == 2
    assert (len(last.results), last.stream) == (3, stream)
    assert last.signed or b"Look." in last.raw
    if dialect == "openai-chat":  # Compatible servers' own field: OpenAI sends none, and so gets none back.
        for message in (message for request in provider.requests for message in request.json["messages"]):
            message.pop("reasoning_content", None)
    return provider.requests


@pytest.mark.parametrize(
    "settings", [{}, {"effort": "high", "cache_ttl": "1h"}, {"effort": "none", "stream": False}], ids=str
)
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_requests_fit_the_types_of_the_sdk(tmp_path, dialect, settings):
    for request in await rich_requests(tmp_path, dialect, **settings):
        assert sdk_faults(dialect, request.json) == []


def objects_in(value):
    """All but the free-form ones, which hold schemas, arguments and results."""
    if isinstance(value, list):
        for each in value:
            yield from objects_in(each)
    elif isinstance(value, dict):
        yield value
        for name, each in value.items():
            free = name in ("input_schema", "parameters", "parametersJsonSchema", "args", "response")
            if not free and not (name == "input" and isinstance(each, dict)):
                yield from objects_in(each)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_the_check_finds_an_unknown_key_or_a_wrong_value_at_any_depth(tmp_path, dialect):
    body = (await rich_requests(tmp_path, dialect, tools=["read", "echo", "fail"]))[-1].json
    assert sdk_faults(dialect, body) == []
    for place, original in enumerate(objects_in(body)):
        for key in ("nonesuch", *[name for name, value in original.items() if isinstance(value, str)][:1]):
            damaged = copy.deepcopy(body)
            list(objects_in(damaged))[place][key] = [7]
            assert sdk_faults(dialect, damaged), f"{key} in {original}"
