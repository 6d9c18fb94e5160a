"""The simulated cache follows the published rules. Without that, the benchmark's figures would mean nothing."""

import orjson
import pytest

from bench.prefix_cache import Bill, PrefixCache, Sent, bills_with_foresight, prefixes

MARK = {"cache_control": {"type": "ephemeral"}}


def text(words="a", tokens=10):
    """A block of exactly this many tokens."""
    return {"type": "text", "text": words.ljust(tokens * 4 - len('{"type":"text","text":""}'), ".")}


LONG = text("long", 2000)


def request(*blocks, **fields):
    return prefixes(orjson.dumps({"model": "m", "messages": [{"role": "user", "content": blocks}], **fields}))


@pytest.fixture
def warm():
    cache = PrefixCache()
    assert cache.serve(request(LONG | MARK), 0) == Bill(2000, 0, 2000)
    return cache


def test_prices():
    assert Bill(input=1110, read=1000, written=100, output=2).cost == 10 + 100 + 125 + 10


def test_a_longer_request_reads_the_old_part_and_writes_up_to_its_last_breakpoint(warm):
    assert warm.serve(request(LONG, text() | MARK, text()), 1) == Bill(2020, 2000, 10)


def test_nothing_is_read_without_a_breakpoint(warm):
    assert warm.serve(request(LONG, text()), 1) == Bill(2010)


def test_only_breakpoints_are_written():
    cache = PrefixCache()
    cache.serve(request(LONG, text("a") | MARK), 0)
    assert cache.serve(request(LONG, text("b") | MARK), 1).read == 0


@pytest.mark.parametrize(("added", "read"), [(19, 2000), (20, 0)])
def test_a_breakpoint_looks_back_twenty_positions_with_its_own(warm, added, read):
    assert warm.serve(request(LONG, *[text()] * (added - 1), text() | MARK), 1).read == read


def test_a_run_of_calls_or_of_results_is_one_position(warm):
    runs = [{"type": "tool_use"}] * 30 + [{"type": "tool_result"}] * 30
    assert warm.serve(request(LONG, *runs, text() | MARK), 1).read == 2000


@pytest.mark.parametrize(("tokens", "cached"), [(1023, 0), (1024, 1024)])
def test_a_short_prefix_goes_uncached(tokens, cached):
    cache, short = PrefixCache(), request(text("a", tokens) | MARK)
    assert [cache.serve(short, now) for now in (0, 1)] == [Bill(tokens, 0, cached), Bill(tokens, cached, 0)]


def test_an_entry_lasts_five_minutes_from_its_last_read(warm):
    reads = [warm.serve(request(LONG, text(str(now)) | MARK), now).read for now in (299, 598, 898)]
    assert reads == [2000, 2000, 0]


@pytest.mark.parametrize("change", [{"model": "other"}, {"system": [text()]}, {"tools": [{"name": "t"}]}])
def test_a_change_in_front_loses_the_messages(warm, change):
    assert warm.serve(request(LONG | MARK, **change), 1).read == 0


def test_a_fifth_breakpoint_is_refused():
    with pytest.raises(ValueError, match="not 5"):
        PrefixCache().serve(request(*[text() | MARK] * 5), 0)


def test_foresight_writes_only_what_the_next_request_reads():
    session = [Sent(request(LONG, text(str(now))), now, 0) for now in (0, 1, 1000)]
    assert bills_with_foresight(session) == [Bill(2010, 0, 2000), Bill(2010, 2000, 0), Bill(2010)]
