"""The two real requests of `doctor --live`. They go through an agent, so that they are sent as any others are."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from fc_agent.harness.harness import open_harness
from fc_agent.runtime.function_tools import tool
from fc_agent.settings.layers import Settings
from fc_agent.storage.files import FileStore
from fc_core.events import Answered
from fc_core.outcomes import Failed
from fc_core.policies.adaptation import Learnt

_OF_THE_ROUTE = (
    *("provider", "model", "base_url", "models", "providers", "api_key_command", "headers", "context_window"),
    *("effort", "temperature", "max_output_tokens", "cache_ttl", "header_timeout_s", "stall_timeout_s"),
)
_PROMPT = "Call ping with the word hello"
_CACHEABLE_TOKENS = 4_500
"""Some models cache nothing shorter than 4,096."""
_TOKENS_A_LINE = 10


@frozen
class Trial:
    answers: list[Answered]
    was_called: bool
    lessons: list[str]
    error: Failed | None


async def try_live(settings: Settings, window: int, environ: Mapping[str, str]) -> Trial:
    """Nothing of the user's is sent, no hook or server starts, and no session is kept."""
    words: list[str] = []
    seen: list[object] = []

    @tool(read_only=True)
    async def ping(word: str) -> str:
        """Checks the connection."""
        words.append(word)
        return "pong"

    lines = min(_CACHEABLE_TOKENS, window // 8) // _TOKENS_A_LINE
    filler = "".join(f"Line {number} only makes this long enough to cache.\n" for number in range(lines))
    given = {key: settings.value_of(key) for key in _OF_THE_ROUTE if key in settings.origins} | {
        "profile": "bare",
        "agents": [],
        "recovery.fallbacks": [],
        "system_prompt": f"Check {os.urandom(4).hex()}.\n{filler}\nYou are a helpful assistant.",
        "recovery.attempts": 1,
        "limits.max_steps": 2,
    }
    with tempfile.TemporaryDirectory() as folder:
        async with open_harness(given, tools=[ping], environ=environ, store=FileStore(Path(folder))) as harness:
            agent = await harness.create(folder)
            agent.subscribe(seen.append)
            result = await agent.run(_PROMPT)
    lessons = [each.for_people().notice for each in seen if isinstance(each, Learnt)]
    return Trial([each for each in seen if isinstance(each, Answered)], bool(words), lessons, result.error)
