"""Set-ups in which a first request is easily wrong. Servers are on loopback, and no vendor is contacted."""

import json
import os
import re
import tracemalloc
import zlib

import pytest
import zstandard
from pydantic import TypeAdapter

from fc_agent.base.atomic import write_privately
from fc_agent.base.errors import SettingsError
from fc_agent.providers.catalogue import family_of
from fc_agent.providers.connections import Connections
from fc_agent.providers.credentials import Credentials, KeyCommands
from fc_agent.providers.keys import HIDDEN
from fc_agent.providers.listing import ListedModel, list_models
from fc_agent.providers.routes import resolve_route
from fc_agent.settings.layers import Layer, merge
from fc_core.config import CallOptions, Header, ModelRequest, ToolSpec
from fc_core.messages import UserMessage
from fc_core.usage import Price
from fc_core.wire import Codec
from support.provider import call, http_error, raw, say
from support.provider_agents import complete
from support.vendors import Vendor, agent_with, demands_alternation

pytestmark = pytest.mark.anyio

KEY, OTHER = "sk-first-0123456789", "sk-second-0123456789"
KEYS = {f"{each}_API_KEY": KEY for each in ("ANTHROPIC", "OPENAI", "GEMINI", "GROQ", "MISTRAL", "XAI", "OPENROUTER")}
ECHO = call("echo", text="hi")


def options(**values):
    return merge([Layer("test", values)], ()).options


def encoded(model, effort=None, schema=None, **values):
    route = resolve_route(options(model=model, **values), KEYS, ())
    tools = (ToolSpec("echo", "Says it back.", schema or {"type": "object"}),)
    http = Codec().encode(ModelRequest(Header(route, CallOptions(effort), "Hi.", tools), (UserMessage("Go."),), "s1"))
    return http.path, json.loads(http.body)


def stored_in(root):
    return b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file()).decode(errors="replace")


# Right by default


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        *((m, "low low low medium high xhigh max") for m in ("gpt-6.2-sol", "gpt-6.1-sol", "gpt-6-astra")),
        *((m, "none low low medium high xhigh max") for m in ("gpt-5.6", "gpt-6-sol", "gpt-6-luna")),
        ("gpt-5.4", "none low low medium high xhigh xhigh"),
        *(
            (f"gemini-{m}", "low low low medium high high high")
            for m in ("3.7-flash", "3.8-flash", "3.1-pro-preview", "4-argon")
        ),
        *((m, "low low low medium high xhigh xhigh") for m in ("gemini-4-neon", "gemini-4-hydrogen", "grok-4.7")),
        *((f"mistral-{m}-latest", "none none high high high high high") for m in ("medium", "small")),
        *((m, "low low low medium high high high") for m in ("mistral-large-4", "groq/openai/gpt-oss-120b")),
        ("claude-sonnet-4-6", "- low low medium high max max"),
        *(
            (m, "low low low medium high xhigh max")
            for m in ("claude-opus-5-5", "claude-sonnet-5-6", "openrouter/anthropic/claude-sonnet-5.5")
        ),
    ],
)
def test_each_effort_becomes_one_that_the_model_takes(model, sent):
    def level(body):
        thinking = body.get("generationConfig", {}).get("thinkingConfig", {}).get("thinkingLevel", "-").lower()
        return body.get("reasoning_effort") or body.get("reasoning", body.get("output_config", {})).get(
            "effort", thinking
        )

    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    assert " ".join(level(encoded(model, each)[1]) for each in efforts) == sent


def test_chat_gets_no_max_and_at_openai_gives_way_to_responses():
    _, body = encoded("gpt-5.6", "max", provider="openai-chat", base_url="http://127.0.0.1:9/v1")
    assert body["reasoning_effort"] == "xhigh"
    assert encoded(None, provider="openai-chat")[0] == "/responses"
    assert encoded("gpt-4o", provider="openai-chat")[0] == "/chat/completions"


def fits(kind, body):
    """A TypedDict passes over unknown keys and checks lists lazily, so what it makes must be what it was given."""
    adapter = TypeAdapter(kind)

    def whole(value):
        if isinstance(value, dict):
            return {key: whole(each) for key, each in value.items()}
        return [whole(each) for each in value] if hasattr(value, "__next__") or isinstance(value, list) else value

    return whole(adapter.validate_python(body)) == body


def test_defaults_reason_show_their_progress_and_cache():
    from anthropic.types import ThinkingConfigParam, ToolParam
    from google.genai.types import GenerationConfig
    from openai.types.shared_params import Reasoning

    for model in ("claude-sonnet-4-6", "claude-opus-4-8", None):
        _, body = encoded(model, provider="anthropic")
        assert body["thinking"] == {"type": "adaptive", "display": "summarized"}
        assert (body["tools"][0]["eager_input_streaming"], body["max_tokens"]) == (True, 32_000)
        assert fits(ThinkingConfigParam, body["thinking"])
        assert fits(ToolParam, body["tools"][0])
    assert encoded("claude-opus-5-6", "xhigh")[1]["max_tokens"] == 64_000
    _, body = encoded(None, provider="openai")
    assert body["reasoning"] == {"summary": "auto"}
    assert fits(Reasoning, body["reasoning"])
    config = GenerationConfig.model_validate(encoded(None, "max", provider="gemini")[1]["generationConfig"])
    assert config.thinking_config.thinking_level.name == "XHIGH"
    path, body = encoded(None, provider="xai")
    assert (path, body["prompt_cache_key"]) == ("/responses", "s1")
    _, body = encoded(None, provider="mistral")
    assert (body["model"], body["prompt_cache_key"]) == ("mistral-large-4", "s1")


def test_only_unknown_keywords_leave_a_schema():
    schema = {"type": "object", "x-a": 1, "properties": {"x-b": {"anyOf": [{"x-c": 1, "const": {"x-d": 1}}]}}}
    plain = {"type": "object", "properties": {"x-b": {"anyOf": [{"const": {"x-d": 1}}]}}}
    assert encoded("claude-sonnet-5-6", schema=schema)[1]["tools"][0]["input_schema"] == plain


@pytest.mark.parametrize(
    ("spelt", "plain"),
    [
        ("anthropic.claude-sonnet-5-6", "claude-sonnet-5-6"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("openai.gpt-6.2-sol", "gpt-6.2-sol"),
        ("claude-opus-4@20250514", "claude-opus-4"),
    ],
)
def test_a_clouds_spelling_finds_the_family(spelt, plain):
    assert family_of(spelt) is family_of(plain) is not family_of("unheard-of")


@pytest.mark.parametrize(("model", "path"), [("claude-sonnet-5-6", "/v1/messages"), ("gpt-6.2-sol", "/v1/responses")])
@pytest.mark.parametrize("absent", [None, 404, 405, 501])
async def test_behind_a_gateway_the_family_picks_the_dialect_if_it_is_there(tmp_path, model, path, absent):
    with Vendor([ECHO, "A.", "B.", "C."], lambda at, *_: absent and at == path and http_error(absent)) as server:
        settings, keys = {"base_url": server.url, "model": model}, {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": OTHER}
        async with agent_with(tmp_path, settings, **keys) as agent:
            await complete(agent)
            await complete(agent)
        async with agent_with(tmp_path, {}, agent.session_id, **keys) as agent:
            await complete(agent)
    assert server.paths == ([path, *["/v1/chat/completions"] * 4] if absent else [path] * 4)
    assert all(headers["authorization"] == f"Bearer {KEY}" for _, headers, _ in server.seen)
    assert OTHER not in str(server.seen)
    assert (b"cache_control" in server.requests[0].raw) == (path == "/v1/messages" and not absent)


@pytest.mark.parametrize(
    ("variables", "path", "headers"),
    [
        (
            {"ANTHROPIC_BASE_URL": "ROOT/", "ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_API_KEY": OTHER},
            "/v1/messages",
            {"authorization": f"Bearer {KEY}", "x-api-key": None},
        ),
        (
            {"ANTHROPIC_BASE_URL": "ROOT/v1", "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_CUSTOM_HEADERS": "A: 1\r\nB-c: x:y"},
            "/v1/messages",
            {"x-api-key": KEY, "a": "1", "b-c": "x:y"},
        ),
        (
            {
                "OPENAI_BASE_URL": "ROOT/v1",
                "OPENAI_ORG_ID": "o",
                "OPENAI_PROJECT_ID": "p",
                "OPENAI_CUSTOM_HEADERS": "A: 1",
            },
            "/v1/responses",
            {"openai-organization": "o", "openai-project": "p", "a": "1", "authorization": None},
        ),
        (
            {"GOOGLE_GEMINI_BASE_URL": "ROOT", "GEMINI_API_KEY": KEY},
            "/v1beta/models/gemini-4-hydrogen:streamGenerateContent?alt=sse",
            {"x-goog-api-key": KEY},
        ),
    ],
)
async def test_the_vendors_variables_are_honoured(tmp_path, variables, path, headers):
    with Vendor() as server:
        variables = {name: value.replace("ROOT", server.root) for name, value in variables.items()}
        assert resolve_route(options(), variables, ()).base_url.startswith(server.root)
        async with agent_with(tmp_path, {}, **variables) as agent:
            await complete(agent)
    [(at, sent, _)] = server.seen
    assert (at, {name: sent.get(name) for name in headers}) == (path, headers)


async def test_a_key_goes_only_to_the_server_that_it_was_set_for(tmp_path):
    with Vendor() as first, Vendor() as second:
        old = {"ANTHROPIC_BASE_URL": first.root, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_CUSTOM_HEADERS": f"A: {KEY}"}
        async with agent_with(tmp_path, {"provider": "anthropic"}, **old) as agent:
            await complete(agent)
        new = {"ANTHROPIC_BASE_URL": second.root, "ANTHROPIC_API_KEY": OTHER}
        async with agent_with(tmp_path, {}, agent.session_id, **new) as agent:
            await complete(agent)
        async with agent_with(tmp_path, {"provider": "anthropic", "base_url": second.url}, **old) as agent:
            await complete(agent)
    assert (len(first.seen), OTHER in str(first.seen), len(second.seen), KEY in str(second.seen)) == (
        1,
        False,
        2,
        False,
    )
    with pytest.raises(SettingsError, match="is set for the server in ANTHROPIC_BASE_URL"):
        resolve_route(options(base_url="https://api.anthropic.com/v1"), old, ())


async def test_a_key_of_several_workspaces(tmp_path):
    refusal = http_error(400, "anthropic-workspace-id is required", {"request-id": "req_011"})
    with Vendor(refuse=lambda _, headers, __: "anthropic-workspace-id" not in headers and refusal) as server:
        settings = {"provider": "anthropic", "base_url": server.url}
        async with agent_with(tmp_path, settings) as agent:
            assert "(request id req_011)\nSet ANTHROPIC_WORKSPACE_ID" in (await agent.run("Go.")).error.message
        async with agent_with(tmp_path, settings, ANTHROPIC_WORKSPACE_ID="wrkspc_1") as agent:
            await complete(agent)


@pytest.mark.parametrize("code", ["misalignment_policy_violation", "bio_policy", "data_residency_mismatch"])
async def test_a_verdict_in_a_stream_is_not_sent_again(tmp_path, code):
    event = {"type": "response.failed", "response": {"status": "failed", "error": {"code": code, "message": "No."}}}
    with Vendor(lambda _: raw(f"data: {json.dumps(event)}\n\n")) as server:
        async with agent_with(tmp_path, {"provider": "openai-responses", "base_url": server.url}) as agent:
            assert (await agent.run("Go.")).error.kind == "invalid_request"
    assert len(server.seen) == 1


async def test_a_refusal_keeps_its_reason(tmp_path):
    delta = {"stop_reason": "refusal", "stop_details": {"category": "bio", "explanation": "Not that."}}
    with Vendor([raw(f"data: {json.dumps({'type': 'message_delta', 'delta': delta})}\n\n")]) as server:
        async with agent_with(tmp_path, {"provider": "anthropic", "base_url": server.url}) as agent:
            result = await agent.run("Go.")
    assert (result.stop_reason, "bio: Not that." in result.text) == ("refused", True)


# Learning from a refusal


@pytest.mark.parametrize(("provider", "refusals"), [("llamacpp", 0), ("openai-chat", 1)])
async def test_roles_alternate(tmp_path, provider, refusals):
    with Vendor([ECHO, http_error(400), "A.", ECHO, "B."], demands_alternation) as server:
        async with agent_with(tmp_path, {"provider": provider, "model": "m", "base_url": server.url}) as agent:
            await agent.run("First.")  # It ends after a result, so the next prompt comes out of turn.
            await complete(agent, "Second.")
            await complete(agent, "Third.")
    assert (len(server.seen), server.refused) == (5 + refusals, [])
    assert all(each in server.requests[-1].text for each in ("First.", "Second.", "Third."))
    server.assert_prefix_stable()


@pytest.mark.parametrize("given", [None, 30_000])
@pytest.mark.parametrize(
    "said",
    [
        "`max_tokens` must be less than or equal to `16384`, the maximum value for `max_tokens` is less than the",
        "max_tokens is too large: 25000. This model supports at most 16,384 completion tokens",
        "max_tokens: 25000 > 16384, which is the maximum allowed number of output tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 16384]",
        "it has a maxOutputTokens value of 25000 but the supported range is from 1 (inclusive) to 16385 (exclusive)",
        "Policy 7: response length is limited to 16384 tokens for coder-2507",
        "Error 400, max_tokens is too big; ceiling is 16,384.",
    ],
)
async def test_an_output_cap_is_learnt_once(tmp_path, said, given):
    with Vendor(refuse=lambda _, __, body: body["max_tokens"] > 16384 and http_error(400, said)) as server:
        settings = {"provider": "groq", "model": "qwen3.8-27b", "base_url": server.url, "max_output_tokens": given}
        async with agent_with(tmp_path, settings) as agent:
            await complete(agent)
            await complete(agent)
    assert [body["max_tokens"] for *_, body in server.seen] == [given or 25_000, 16384, 16384]


@pytest.mark.parametrize(
    ("settings", "word", "said"),
    [
        ({}, "max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        ({"model": "o3"}, "max_completion_tokens", "Unrecognized request argument supplied: max_completion_tokens"),
        ({"temperature": 0.5}, "temperature", "temperature is fixed on this deployment; remove it"),
        ({}, "stream_options", "We do not accept stream_options here"),
        ({}, "stream_options", "Extra inputs are not permitted at ['body', 'stream_options']"),
        ({"temperature": 0.5}, "temperature", "Unsupported value: 'temperature' does not support 0.5 with this model."),
        (
            {"effort": "max"},
            "max",
            "Unsupported value: 'max' is not supported. Supported values are: 'low', and 'high'.",
        ),
        ({"effort": "low"}, "reasoning_effort", '"m" does not support thinking'),
        ({"provider": "openai", "model": None}, "summary", "You must be verified to generate reasoning summaries."),
        ({"provider": "anthropic", "model": None}, "eager_input_streaming", "eager_input_streaming: Extra inputs"),
        ({"provider": "anthropic"}, "cache_control", "Unknown field cache_control"),
        ({"model": "gpt-6.2-sol"}, "messages", "Function tools with reasoning are not supported. Use /v1/responses."),
    ],
)
async def test_a_refused_parameter_is_learnt_once(tmp_path, settings, word, said):
    with Vendor(refuse=lambda _, __, body: f'"{word}"' in json.dumps(body) and http_error(400, said)) as server:
        given = {"provider": "openai-chat", "model": "m", "base_url": server.url, "tools": ["echo"], **settings}
        async with agent_with(tmp_path, given) as agent:
            await complete(agent)
            await complete(agent)
    assert len(server.seen) == 3


@pytest.mark.parametrize(
    ("said", "caps"),
    [
        ("max_tokens is too large", [25_000, 8192, 4096]),
        ("max_tokens: {max_tokens} is too big", [25_000, 8192, 4096]),
        ("max_tokens and a prompt of 3000 do not go together", [25_000]),
        ("max_tokens is missing a unit", [25_000]),
    ],
)
async def test_a_cap_without_a_number_is_guessed_only_when_it_is_too_large(tmp_path, said, caps):
    with Vendor(refuse=lambda _, __, body: http_error(400, said.format(**body), {"request-id": "5555"})) as server:
        async with agent_with(tmp_path, {"model": "m", "base_url": server.url}) as agent:
            assert said.format(max_tokens=caps[-1]) in (await agent.run("Go.")).error.message
    assert [body["max_tokens"] for *_, body in server.seen] == caps


async def test_a_model_that_needs_an_endpoint_which_the_gateway_lacks(tmp_path):
    needs = http_error(400, "Function tools with reasoning are not supported. Use /v1/responses.")
    with Vendor(refuse=lambda at, *_: http_error(404) if at == "/v1/responses" else needs) as server:
        async with agent_with(tmp_path, {"model": "gpt-6.2-sol", "base_url": server.url}) as agent:
            message = (await agent.run("Go.")).error.message
    assert server.paths == ["/v1/responses", "/v1/chat/completions"]
    assert "Function tools" in message and "must offer /responses" in message


@pytest.mark.parametrize(("status", "advice"), [(403, "the setting headers"), (404, "end in /v1")])
async def test_a_gateways_refusal_gets_advice_that_fits(tmp_path, status, advice):
    with Vendor(refuse=lambda *_: http_error(status)) as server:
        async with agent_with(tmp_path, {"model": "m", "base_url": server.root}, OPENAI_API_KEY=KEY) as agent:
            assert advice in (await agent.run("Go.")).error.message


async def test_a_lesson_that_does_not_help_ends_in_the_error_and_is_forgotten(tmp_path):
    with Vendor([*[http_error(400, "Unknown field stream_options")] * 2, "Done."]) as server:
        async with agent_with(tmp_path, {"model": "m", "base_url": server.url}) as agent:
            assert "stream_options" in (await agent.run("Go.")).error.message
            await complete(agent)
    assert ["stream_options" in body for *_, body in server.seen] == [True, False, True]


@pytest.mark.parametrize("given", [None, 64_000])
def test_ollama_is_made_to_tell_its_window(cli, given):
    def load(path, _, body):
        if path == "/api/generate":
            server.get["/api/ps"] = {"models": [{"name": f"{body['model']}:latest", "context_length": 8192}]}
            return raw("{}")
        return None

    cli.settings(context_window=given)
    with Vendor(refuse=load) as server:
        server.get["/api/ps"] = {"models": []}
        done = cli("run", "--model", "ollama/m", "--base-url", server.url, "Go.")
    assert (done.returncode, server.paths) == (0, ["/api/generate", "/v1/chat/completions"])
    assert server.requests[0].json["max_tokens"] == 8192 // 4
    assert "8,192 tokens" in done.stderr
    assert "OLLAMA_CONTEXT_LENGTH" in done.stderr


# Clouds, and secrets


def _sdk_call(name, model):
    import anthropic
    import openai
    from google import genai
    from google.oauth2 import credentials

    if name == "vertex" and "gemini" in model:
        client = genai.Client(vertexai=True, credentials=credentials.Credentials(KEY), project="p", location="us-east5")
        return list(client.models.generate_content_stream(model=model, contents="Go."))
    if "gpt" in model:
        base = os.environ.get("AZURE_OPENAI_ENDPOINT", "") + "/openai/v1"
        client = openai.AzureOpenAI(base_url=base, api_version="v1") if name == "azure" else openai.BedrockOpenAI()
        return list(client.responses.create(model=model, input=[{"role": "user", "content": "Go."}], stream=True))
    kind = {"bedrock": anthropic.AnthropicBedrockMantle, "foundry": anthropic.AnthropicFoundry}.get(name)
    client = kind() if kind else anthropic.AnthropicVertex(access_token=KEY)
    return list(
        client.messages.create(model=model, max_tokens=9, messages=[{"role": "user", "content": "Go."}], stream=True)
    )


_AWS = {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1"}
_GOOGLE = {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "us-east5"}
_VERTEX = {"ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLOUD_ML_REGION": "eu"}


@pytest.mark.parametrize(
    ("name", "model", "variables"),
    [
        ("bedrock", "anthropic.claude-sonnet-5-6", {**_AWS, "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "ROOT/anthropic"}),
        ("bedrock", "openai.gpt-6.2-sol", {**_AWS, "AWS_BEDROCK_BASE_URL": "ROOT/openai/v1"}),
        ("vertex", "claude-haiku-4-5@20251001", {**_VERTEX, "ANTHROPIC_VERTEX_BASE_URL": "ROOT/v1"}),
        ("vertex", "gemini-4-neon", {**_GOOGLE, "GOOGLE_VERTEX_BASE_URL": "ROOT"}),
        ("azure", "gpt-6.2-sol", {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": "ROOT"}),
        (
            "foundry",
            "claude-opus-5-6",
            {"ANTHROPIC_FOUNDRY_API_KEY": KEY, "ANTHROPIC_FOUNDRY_BASE_URL": "ROOT/anthropic"},
        ),
    ],
)
async def test_a_cloud_gets_what_its_sdk_sends(tmp_path, monkeypatch, name, model, variables):
    def essentials(path, headers, body):
        named = ("authorization", "api-key", "x-api-key", "x-goog-api-key", "anthropic-version")
        fields = [body.get(each) for each in ("model", "anthropic_version", "stream")]
        return path.removesuffix("?api-version=v1"), [headers.get(each) for each in named], fields

    with Vendor([ECHO, "Ours.", "Theirs."]) as server:
        variables = {key: value.replace("ROOT", server.root) for key, value in variables.items()}
        settings = {"provider": name, "model": model, "api_key_command": f"echo {KEY}" if name == "vertex" else None}
        async with agent_with(tmp_path, settings, **variables) as agent:
            await complete(agent)
        for each in list(os.environ):
            monkeypatch.delenv(each)
        for key, value in {"HOME": str(tmp_path), **variables}.items():
            monkeypatch.setenv(key, value)
        _sdk_call(name, model)
    assert essentials(*server.seen[0]) == essentials(*server.seen[-1])


@pytest.mark.parametrize(
    ("model", "variables", "url"),
    [
        ("bedrock/claude-opus-5-6", _AWS, "bedrock-mantle.eu-west-1.api.aws/anthropic/v1"),
        ("bedrock/gpt-6.2-sol", _AWS, "bedrock-mantle.eu-west-1.api.aws/openai/v1"),
        (
            "vertex/claude-x",
            _VERTEX,
            "aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/anthropic",
        ),
        (
            "vertex/gemini-4-neon",
            _GOOGLE,
            "us-east5-aiplatform.googleapis.com/v1beta1/projects/p/locations/us-east5/publishers/google",
        ),
        (
            "vertex/claude-x",
            {"GOOGLE_CLOUD_PROJECT": "p"},
            "aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic",
        ),
        ("azure/mine", {"AZURE_OPENAI_RESOURCE": "r"}, "r.openai.azure.com/openai/v1"),
        ("foundry/claude-x", {"ANTHROPIC_FOUNDRY_RESOURCE": "r"}, "r.services.ai.azure.com/anthropic/v1"),
    ],
)
def test_a_clouds_address_comes_from_its_variables(model, variables, url):
    assert resolve_route(options(model=model, api_key_command="true"), variables, ()).base_url == f"https://{url}"
    with pytest.raises(SettingsError, match="The address is not known: set"):
        resolve_route(options(model=model), {}, ())
    with pytest.raises(SettingsError, match="plain name"):
        resolve_route(options(model=model), dict.fromkeys(variables, "a/b"), ())


async def test_azures_older_form(tmp_path):
    with Vendor(refuse=lambda path, *_: "/responses" in path and http_error(404)) as server:
        url = f"{server.root}/openai/deployments/d?api-version=2025-04-01-preview"
        async with agent_with(tmp_path, {"model": "azure/d", "base_url": url}, AZURE_OPENAI_API_KEY=KEY) as agent:
            await complete(agent)
    assert server.paths[-1] == "/openai/deployments/d/chat/completions?api-version=2025-04-01-preview"


async def test_a_commands_key_is_kept_renewed_after_a_401_and_never_stored(tmp_path):
    command = 'echo . >> runs; echo "minted-0123456789-$(wc -l < runs)"; echo noise >&2'
    script = [call("echo", text=f"{OTHER} minted-0123456789-1"), http_error(401), "A.", "B."]
    with Vendor(script) as server:
        settings = {"model": "m", "base_url": server.url, "api_key_command": command, "headers": {"X-Team": "${T}"}}
        async with agent_with(tmp_path, settings, T=OTHER) as agent:
            await complete(agent)
            await complete(agent)
    assert [(h["authorization"][-1], h["x-team"]) for _, h, _ in server.seen] == [(each, OTHER) for each in "1122"]
    assert server.requests[1].results == [f"{HIDDEN} {HIDDEN}"]
    assert "minted-0123456789-2" not in stored_in(tmp_path)


async def test_a_commands_key_lasts_five_minutes(tmp_path, monkeypatch):
    commands, command, environ = Connections().key_commands, "echo . >> runs; wc -l < runs", {"HOME": str(tmp_path)}
    found = [await commands.key_from(command, environ, "") for _ in range(2)]
    monkeypatch.setattr("fc_agent.providers.credentials._FRESH_S", 0)
    assert [*found, await commands.key_from(command, environ, "")] == ["1", "1", "2"]


@pytest.mark.parametrize(("command", "said"), [("echo Log in >&2; exit 3", "with 3.*Log in"), ("seq 2", "one line")])
async def test_a_command_that_gives_no_key(tmp_path, command, said):
    with Vendor() as server:
        async with agent_with(tmp_path, {"model": "m", "base_url": server.url, "api_key_command": command}) as agent:
            error = (await agent.run("Go.")).error
    assert (error.kind, bool(re.search(said, error.message)), server.seen) == ("auth", True, [])


async def test_secrets_follow_neither_a_fallback_nor_another_server(tmp_path):
    secrets = {"api_key_command": f"echo {KEY}", "headers": {"x-secret": OTHER}}
    with Vendor([http_error(402)]) as first, Vendor() as second:
        settings = {"model": "m", "base_url": first.url, **secrets}
        async with agent_with(tmp_path, {**settings, "recovery.fallbacks": [{"base_url": second.url}]}) as agent:
            await complete(agent)
    assert [(KEY in str(each.seen), OTHER in str(each.seen)) for each in (first, second)] == [(True,) * 2, (False,) * 2]
    with pytest.raises(SettingsError, match="Say whose key"):
        resolve_route(options(model="gpt-6.2-sol", **secrets), KEYS, ())
    for old, new in ((settings, {"base_url": second.url}), ({"provider": "vertex", **secrets}, {"provider": "xai"})):
        merged = merge([Layer("file", old), Layer("options", new)], ())
        assert (merged.options.api_key_command, merged.options.headers, len(merged.warnings)) == (None, {}, 2)


async def test_headers_written_alone_stay_with_the_gateway(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/settings.json").write_text(json.dumps({"headers": {"x-team": OTHER}}))
    with Vendor() as gateway, Vendor() as elsewhere:
        for first in ({}, {"model": "m", "base_url": elsewhere.url}):
            session = None
            for settings in (first, {}):  # Started, then resumed.
                async with agent_with(tmp_path, settings, session, ANTHROPIC_BASE_URL=gateway.root) as agent:
                    await complete(agent)
                    assert any("headers is not sent" in each for each in agent.warnings) == bool(first)
                session = agent.session_id
    assert [OTHER in str(each) for each in (*gateway.seen, *elsewhere.seen)] == [True, True, False, False]


@pytest.mark.parametrize(("beside", "is_sent"), [({}, False), ({"provider": "openai"}, True)])
async def test_a_vendor_gets_only_the_headers_that_were_written_for_it(beside, is_sent):
    layers = [Layer("file", {"headers": {"x-team": OTHER}, **beside}), Layer("options", {"model": "openai/gpt-4o"})]
    given = merge(layers, ()).options
    _, headers = await Credentials(KeyCommands(), KEYS).for_route(resolve_route(given, KEYS, ()), given)
    assert ("x-team" in headers) == is_sent


def test_secrets_need_trust_in_a_project_and_are_never_recorded(cli, tmp_path):
    secrets = {"api_key_command": f"echo {KEY}", "headers": {"x-a": OTHER, "x-b": "short one"}}
    cli.write(".fc-agent/settings.json", json.dumps(secrets))
    with Vendor() as server:
        assert "api_key_command, headers" in cli.run(server, "Go.").stderr
        assert cli.run(server, "--trust", "--record", tmp_path / "tape", "Go.").returncode == 0
    assert [(KEY in str(each), OTHER in str(each)) for each in server.seen] == [(False, False), (True, True)]
    assert not re.search(f"{KEY}|{OTHER}|short one", stored_in(cli.home) + stored_in(tmp_path / "tape"))


# Listing, checking and limits


async def test_models_are_listed_from_every_page():
    with Vendor() as server:
        server.get["/v1/models"] = {"data": [{"id": "a", "max_input_tokens": 5000}, {"id": "gpt-4o"}], "has_more": True}
        last = {"id": "b", "pricing": {"prompt": "0.000002", "completion": "0.00001"}}
        server.get["/v1/models?limit=1000&after_id=gpt-4o"] = {"data": [last]}
        listed = await list_models(options(base_url=server.url), {}, connections := Connections())
        await connections.aclose()
    assert listed == [
        ListedModel("a", 5000, None),
        ListedModel("gpt-4o", 128_000, None),
        ListedModel("b", None, Price(2, 10)),
    ]


def test_the_models_command(cli):
    with Vendor() as server:
        assert cli("models", "--base-url", server.url).returncode == 1
        server.get["/v1/models"] = {"data": [{"id": "claude-sonnet-5-6"}, {"id": "odd\x1b[2J"}]}
        table = cli("models", "--base-url", server.url).stdout
    assert table.splitlines()[1].split() == ["claude-sonnet-5-6", "1,000,000", "2", "10"]
    assert "\x1b" not in table


@pytest.mark.parametrize(
    ("script", "code", "lines"),
    [
        (
            [call("ping", word="hello"), say("pong", usage={"input": 5000, "cache_read": 4900})],
            0,
            ["ok    tool call", "read 4,900 of its 5,000", "ok    versions"],
        ),
        (["I have no tools."], 1, ["made no valid tool call"]),
        ([http_error(401, f"Bad key {KEY}")], 1, ["Request 1 failed (auth, HTTP 401)"]),
    ],
)
def test_doctor_live(cli, script, code, lines):
    with Vendor(script) as server:
        done = cli("doctor", "--live", "--provider", "anthropic", "--base-url", server.url, env=KEYS)
    assert (done.returncode, [each for each in lines if each not in done.stdout]) == (code, []), done.stdout
    assert (KEY in done.stdout, cli.sessions, len(server.seen)) == (False, [], len(script))
    server.assert_prefix_stable()


def test_doctor_knows_apparmor(cli, tmp_path):
    (fake := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: loopback: Failed RTM_NEWADDR' >&2; exit 1\n")
    fake.chmod(0o755)
    (folder := tmp_path / "bin").mkdir()
    fake.rename(folder / "bwrap")
    assert "bwrap-userns-restrict" in cli("doctor", env={"PATH": str(folder)}).stdout


@pytest.mark.parametrize(
    ("encoding", "filler"), [("gzip", b"a"), ("zstd", b"a"), ("zstd", b"\n"), ("gzip, gzip", b"a")]
)
async def test_a_compressed_gigabyte_is_refused_at_a_limit(tmp_path, encoding, filler):
    megabyte = filler * 2**20
    if encoding == "zstd":
        body = zstandard.compress(megabyte * 8) * 128
    else:
        packer = zlib.compressobj(wbits=31)
        first, again = (packer.compress(megabyte) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
        body = first + again * 1023
    with Vendor([raw(body, headers={"content-encoding": encoding})]) as server:
        async with agent_with(tmp_path, {"model": "m", "base_url": server.url}) as agent:
            tracemalloc.start()
            error = (await agent.run("Go.")).error
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert re.search("passed the limit|more than once", error.message)
    assert (len(server.seen), peak < 150 * 2**20) == (1, True)


def test_macos_gets_a_full_sync(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda _, command: asked.append(command))
    write_privately(tmp_path / "file", b"x")
    assert asked == [51, 51]  # The file, and its folder.
