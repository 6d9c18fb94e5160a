"""From settings to routes. Resolving does no I/O, so the vendors' addresses here are never contacted."""

import pytest
from genai_prices import Usage, calc_price

from fc_agent.base.errors import SettingsError
from fc_agent.providers.catalogue import _FAMILIES
from fc_agent.providers.connections import Connections
from fc_agent.providers.keys import HIDDEN, secret_values, without_keys
from fc_agent.providers.probe import probe
from fc_agent.providers.routes import resolve_route
from fc_agent.settings.layers import Layer, merge
from fc_agent.settings.presets import PRESETS
from fc_agent.settings.schema import unknown_in_table
from fc_agent.workspace.processes import command_environment
from fc_core.usage import Price
from fc_core.wire import Quirks
from support.provider import Provider

LOOPBACK = "http://127.0.0.1:9/v1"


def options(**values):
    return merge([Layer("test", values)], ()).options


def route(keys="", **values):
    return resolve_route(options(**values), {f"{each}_API_KEY": "sk-0123456789" for each in keys.split()}, ())


@pytest.mark.parametrize(
    "key",
    ["ANTHROPIC", "OPENAI", "GEMINI", "GOOGLE", "DEEPSEEK", "OPENROUTER", "GROQ", "MISTRAL", "XAI"],
)
def test_one_key_is_enough_and_its_default_model_has_a_price(key):
    found = route(key)
    assert found.provider == {"GOOGLE": "gemini"}.get(key, key.lower())
    vendor = {"gemini": "google", "xai": "x-ai"}.get(found.provider, found.provider)
    assert calc_price(Usage(input_tokens=1000), found.model, provider_id=vendor).total_price > 0


@pytest.mark.parametrize(
    ("keys", "model", "provider", "name"),
    [
        ("ANTHROPIC OPENAI", "gpt-5.4", "openai", "gpt-5.4"),
        ("ANTHROPIC XAI OPENROUTER", "grok-4.7", "xai", "grok-4.7"),
        ("ANTHROPIC OPENROUTER", "anthropic/claude-opus-5-5", "anthropic", "claude-opus-5-5"),
        ("OPENROUTER", "anthropic/claude-sonnet-5.5", "openrouter", "anthropic/claude-sonnet-5.5"),
        ("ANTHROPIC OPENROUTER", "openrouter/anthropic/claude-sonnet-5.5", "openrouter", "anthropic/claude-sonnet-5.5"),
        ("ANTHROPIC OPENROUTER", "qwen/qwen3-32b", "openrouter", "qwen/qwen3-32b"),
        ("OPENROUTER", "openrouter/auto", "openrouter", "openrouter/auto"),
        ("GROQ", "openai/gpt-oss-120b", "groq", "openai/gpt-oss-120b"),
        ("OPENROUTER", "ollama/qwen3:8b", "ollama", "qwen3:8b"),
        ("MISTRAL", "brand-new", "mistral", "brand-new"),
    ],
)
def test_a_model_picks_its_provider(keys, model, provider, name):
    found = route(keys, model=model)
    assert (found.provider, found.model) == (provider, name)


@pytest.mark.parametrize(
    ("keys", "values", "said"),
    [
        ("", {}, "(?s)ANTHROPIC_API_KEY.*local server.*fc-agent demo"),
        ("ANTHROPIC", {"model": "gpt-5.4"}, "set OPENAI_API_KEY"),
        ("", {"provider": "vllm"}, "--model NAME"),
        ("", {"models": {"m": {"quirks": {"nope": 1}}}}, "unknown quirk 'nope'"),
        ("", {"models": {"m": {"price": {"input": -1, "output": 1}}}}, "negative"),
        ("", {"models": {"m": 3}}, "models is wrong"),
        ("", {"models": ["m"]}, "models is wrong"),
        ("", {"providers": {"w": {"base_url": LOOPBACK, "key_variable": "sk-123"}}}, "not the key"),
    ],
)
def test_what_is_wrong_is_explained(keys, values, said):
    with pytest.raises(SettingsError, match=said):
        route(keys, **values)


@pytest.mark.parametrize(
    ("model", "window", "in_history", "thinking"),
    [
        ("claude-sonnet-4-5-20250929", 200_000, False, "budget"),
        ("claude-sonnet-4-20250514", 200_000, False, "budget"),
        ("claude-opus-4-7", 1_000_000, False, "adaptive"),
        ("claude-opus-4-8", 1_000_000, True, "adaptive"),
        ("claude-sonnet-5", 1_000_000, False, "adaptive"),
        ("claude-sonnet-5-5", 1_000_000, True, "adaptive"),
        ("unheard-of", 100_000, False, "adaptive"),
    ],
)
def test_the_catalogue_tells_versions_apart(model, window, in_history, thinking):
    found = route("ANTHROPIC", model=model)
    assert (found.window, found.system_in_history, found.vision) == (window, in_history, True)
    assert Quirks.read(found.quirks).unwrap().thinking == thinking


@pytest.mark.parametrize(
    ("model", "window", "vision"),
    [
        ("gpt-5.2", 272_000, True),
        ("gpt-6.2-sol", 922_000, True),
        ("deepseek-flash", 1_000_000, True),
        ("deepseek/deepseek-v4.1-flash", 1_000_000, True),
        ("deepseek-v4-pro", 1_000_000, False),
        ("mistral-medium-latest", 262_144, True),
        ("mistral-medium-2508", 128_000, True),
    ],
)
def test_the_catalogue_has_the_vendors_limits(model, window, vision):
    found = route(model=model, base_url=LOOPBACK, provider="openai-chat")
    assert (found.window, found.vision) == (window, vision)


def test_every_quirk_in_the_tables_exists():
    of_presets = [table for each in PRESETS.values() for table in (each.quirks, each.vendor_quirks)]
    of_families = [table for each in _FAMILIES.values() for table in (each.quirks, *each.quirks_at.values())]
    problems = [Quirks.read(table).swap().value_or(None) for table in of_presets + of_families]
    assert set(problems) == {None}


def test_a_dialect_at_another_address_is_a_generic_server():
    assert route(provider="openai-chat", model="m", base_url=LOOPBACK).quirks == {}
    assert route("OPENAI", provider="openai-chat", model="m").quirks["prompt_cache_key"]
    assert route(provider="mistral", base_url=LOOPBACK).quirks["short_call_ids"]


def test_the_more_specific_setting_wins():
    models = {
        "m": {"context_window": 1000, "vision": False, "quirks": {"temperature": False}},
        "work/m": {"context_window": 2000, "price": {"input": 1, "output": 2}},
    }
    providers = {"work": {"base_url": LOOPBACK, "key_variable": "WORK_API_KEY", "quirks": {"auth": "api-key"}}}
    found = route("WORK", model="work/m", models=models, providers=providers)
    assert (found.window, found.vision, found.price, found.base_url) == (2000, False, Price(1, 2), LOOPBACK)
    assert found.quirks == {"auth": "api-key", "temperature": False}
    found = route("WORK", model="m", models=models, providers=providers, context_window=300, vision=True)
    assert (found.window, found.vision) == (300, True)


def test_a_misspelt_key_in_a_table_is_found():
    [(path, known)] = unknown_in_table("models", {"m": {"context_windw": 3, "vision": True}})
    assert path == "models.m.context_windw"
    assert "models.m.context_window" in known


def test_the_key_of_an_own_preset_is_kept_from_commands():
    own, environ = options(providers={"work": {"base_url": LOOPBACK, "key_variable": "PASS"}}), {"PASS": "abc-12345"}
    assert "PASS" not in command_environment(environ, secret_values(own, environ))


def test_keys_are_hidden_and_placeholders_are_not():
    own = options(providers={"work": {"base_url": LOOPBACK, "key_variable": "PASS"}})
    keys = secret_values(own, {"PASS": "abc-12345\n", "GOOGLE_API_KEY": "abc-12345-6", "VLLM_API_KEY": "anything"})
    assert without_keys("anything abc-12345-6 abc-12345", keys) == f"anything {HIDDEN} {HIDDEN}"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("given", "entry", "expected"),
    [
        ({"provider": "llamacpp"}, {"meta": {"n_ctx": 4096}}, ("m", 4096)),
        ({"model": "llamacpp/any"}, {"meta": {"n_ctx": 4096}}, ("llamacpp/any", 4096)),
        ({"provider": "vllm"}, {"max_model_len": 8192}, ("m", 8192)),
        ({"provider": "vllm", "context_window": 500}, {"max_model_len": 8192}, ("m", 500)),
        ({"provider": "vllm", "models": {"m": {"context_window": 500}}}, {"max_model_len": 8192}, ("m", None)),
        ({"provider": "ollama"}, {}, ("m", 16384)),
        ({"provider": "llamacpp"}, {"meta": {"n_ctx": "big"}}, ("m", None)),
        ({"provider": "llamacpp"}, {"id": None}, (None, None)),
        ({"provider": "openai-chat"}, {"meta": {"n_ctx": 4096}}, (None, None)),
    ],
)
async def test_a_local_server_fills_in_what_was_left_open(given, entry, expected):
    connections = Connections()
    with Provider() as server:
        server.get["/v1/models"] = {"data": [{"id": "m", **entry}]}
        server.get["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 16384}]}
        found = await probe(options(base_url=server.url, **given), {}, connections)
        await connections.aclose()
    assert (found.model, found.context_window) == expected
    assert bool(server.connections) == (given.get("provider") != "openai-chat")
