"""Patterns that would backtrack, and sessions that grow long. tests/bench/load.py has the sizes and the times."""

import random
import re
from itertools import product

import pytest

from fc_agent import FileStore, open_harness, tool
from fc_agent.runtime.shapes import Misfit, shape_of_schema
from fc_agent.storage.base import DamagedJournal
from fc_agent.storage.journal_format import StreamedRecords
from fc_agent.testing import ScriptedModel
from fc_agent.workspace.instructions import _is_in_scope
from fc_core import patterns
from fc_core.policies.hooks.entries import matching
from fc_core.testing import call

pytestmark = pytest.mark.anyio


def test_a_pattern_that_is_walked_is_read_as_re_reads_it(monkeypatch):
    monkeypatch.setattr(patterns, "_cost_of_search", lambda tree, length: 10**9)  # Or `re` would be asked.
    dice = random.Random(1)

    def pattern(depth):
        if not depth:
            return dice.choice(["a", "b", "B", ".", "[^a]", r"\w", "[a-b_]", "^", "$", r"\b", "(?<=a)", "(?<!b)", ""])
        shape = dice.choice(["%s%s", "%s%s", "%s|%s", "(%s)*%s", "(%s)+?%s", "(%s){2,3}%s", "(?!%s)%s", "(?i:%s)%s"])
        return shape % (pattern(depth - 1), pattern(dice.randrange(depth)))

    names = ["".join(letters) for length in (1, 2, 4) for letters in product("ab", repeat=length)]
    for each in (f"^(?:{pattern(3)})$" for _ in range(150)):
        assert [patterns.Searcher().finds(each, name) for name in names] == [
            bool(re.search(each, name)) for name in names
        ], each


@pytest.mark.parametrize("matcher", ["(.*)*!", r"(\w+)+!", "(a|a)*!", "(a?){60}!", ".*" * 40 + "!"])
def test_no_matcher_backtracks(matcher):
    entries = ({"matcher": matcher, "hooks": [{"type": "command", "command": "true"}]},)
    assert not matching(entries, ["a" * 64])
    assert matching(entries, ["a" * 63 + "!"])


def test_a_matcher_that_cannot_be_decided_fits():
    assert patterns.may_match(r"(a+)+\1!", "a" * 64)
    assert not patterns.may_match(r"(a)\1", "ab")


RESULT_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "properties": {"pair": {"prefixItems": [{"pattern": "(a+)+$"}, {"pattern": r"(a+)+\1$"}]}, "inner": {"$ref": "#"}},
    "patternProperties": {"(b+)+$": {"type": "integer"}, "^b+$": {"minimum": 1}},
    "unevaluatedProperties": False,
}


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"inner": {"pair": ["a" * 60 + "!"]}}, "does not match"),
        ({"pair": ["a", "a" * 60 + "!"]}, "would take too long"),
        ({"b" * 60 + "!": 1}, "Unevaluated properties"),
        ({"b" * 60: "one"}, "not of type"),
        ({"b" * 60: 0}, "minimum"),
    ],
)
def test_no_pattern_of_a_result_backtracks(value, complaint):
    parse, good = shape_of_schema(RESULT_SCHEMA).parse, {"inner": {"pair": ["a" * 60, "aa"]}, "b" * 60: 1}
    assert parse(good) == good
    with pytest.raises(Misfit, match=complaint):
        parse(value)


@pytest.mark.parametrize(
    ("patterns", "path", "is_covered"),
    [
        (["*a" * 120 + "b"], "a" * 250, False),
        (["**/a/" * 60 + "b"], "a/" * 200 + "c", False),
        (["{a,b}" * 40], "c", True),
        (["{1..999999999}"], "c", True),
        (["src/**/*.{ts,tsx}", "!src/old"], "src/a/b.tsx", True),
        (["src/**/*.{ts,tsx}", "!src/old"], "src/old/b.tsx", False),
        (["!*.md"], "docs/a.py", True),
    ],
    ids=range(7),
)
def test_no_scope_backtracks(tmp_path, patterns, path, is_covered):
    rule = type("Rule", (), {"base": tmp_path, "patterns": patterns})
    assert _is_in_scope(rule, tmp_path / path) == is_covered


@tool(read_only=True)
async def page(number: int) -> str:
    """Gives a page."""
    return f"página {number}\n" * 2_000


async def test_a_long_journal_is_streamed_and_its_old_results_can_still_be_read(tmp_path):
    model = ScriptedModel([*(call("page", f"c{n}", number=n) for n in range(60)), "Read."])
    settings = {"profile": "bare", "provider": "p", "model": "m", "context_window": 10**9}
    store, environ = FileStore(tmp_path / "sessions"), {"HOME": str(tmp_path), "FC_AGENT_HOME": str(tmp_path)}
    async with open_harness(settings, store=store, environ=environ, providers={"p": model}, tools=[page]) as harness:
        async with await harness.create(tmp_path, session_id="s") as agent:
            assert (await agent.run("Go.")).text == "Read."
        journal, _, records = await store.open("s")
        await journal.close()
        _, whole = await store.read("s")
        assert isinstance(records, StreamedRecords)
        assert (list(records), records[-1]) == (whole, whole[-1])

        async with await harness.resume("s") as resumed:
            assert resumed.state.transcript.messages == agent.state.transcript.messages
            for number in (0, 30, 59):
                assert resumed._session.outputs.find(f"c{number}") == f"página {number}\n".encode() * 2_000

        lines = store.journal_path("s").read_bytes().splitlines(keepends=True)
        store.journal_path("s").write_bytes(damaged := b"".join(lines[:9] + lines[10:]))
        with pytest.raises(DamagedJournal, match="line 10: a record is missing"):
            await harness.resume("s")
        assert store.journal_path("s").read_bytes() == damaged
