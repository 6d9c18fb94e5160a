"""`fc-agent trace` and `fc-agent usage`."""

import json
import os
import pty
import signal
import threading
from datetime import date, timedelta
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trio
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from fc_agent.base.errors import SettingsError
from fc_agent.storage.base import SessionInfo
from fc_agent.storage.files import FileStore
from fc_agent.storage.usage import append_usage
from fc_agent.views.tracing.otlp import Collector, ExportFailed, converted
from fc_agent.views.tracing.span_builder import build
from fc_agent.views.tracing.spans import Times, times
from fc_agent.views.tracing.stored import load, pricing
from fc_agent.views.tracing.terminal import timeline
from fc_core import events as ev
from fc_core.config import CallOptions, Route
from fc_core.inputs import Outcome, Recover
from fc_core.messages import AssistantMessage
from fc_core.outcomes import Done
from fc_core.policies.context.compaction import Compacted
from fc_core.policies.gates.verify import Checked
from fc_core.policies.loops.notes import LoopWarned, Redirected
from fc_core.records import Record
from fc_core.usage import Price, Usage
from support.command import Command
from support.provider import Provider, call, http_error, say

HOSTILE = 'SECRET</dd><script>alert("x")</script>\x1b[2J'


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    cli = Command(tmp_path_factory.mktemp("traced").resolve())
    cli.write("a.txt", HOSTILE)
    cli.settings(models={"test": {"price": {"input": 3, "output": 15, "cache_read": 0.3}}})
    script = [
        http_error(529, HOSTILE, {"retry-after": "0"}),
        say(HOSTILE, call("read", file_path="a.txt"), usage={"input": 5000, "output": 10}),
        say(call("agent", prompt=HOSTILE), usage={"input": 6000, "output": 20, "cache_read": 5000}),
        say(HOSTILE, usage=(700, 30)),
        say(HOSTILE, usage=(7000, 40)),
    ]
    with Provider(script) as provider:
        cli.finished = cli.run(provider, HOSTILE)
    cli.id = cli.finished.result["session_id"]
    return cli


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.answer = [], 200, b""
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def loaded(cli, session_id):
    return trio.run(load, FileStore(cli.home / "sessions"), session_id, pricing(cli.home))[0]


def built(*moments):
    """Each is an input and its events."""
    records = [Record(100 * at + 1, given, tuple(events)) for at, (given, *events) in enumerate(moments)]
    return build(SessionInfo(id="s"), records, lambda route: route.price)


def at(seconds, effect=0):
    return Outcome(effect, Done(), at=seconds)


def test_the_latest_session_agrees_with_what_its_run_reported(ran):
    session = json.loads(ran("trace", "--json").stdout)
    notice, *spans = session["children"][0]["children"]
    assert notice["facts"] == {"source": "mode_notice"}
    assert (session["session_id"], session["usage"]) == (ran.id, ran.finished.result["usage"])
    assert [(span["kind"], span["status"]) for span in spans[:2]] == [("request", "error"), ("retry", "ok")]
    reported = [event["cache"] for event in ran.finished.events("assistant/message")]
    assert (
        [span["facts"]["cache"] for span in spans if "cache" in span["facts"]] == reported == ["cold", "warm", "miss"]
    )
    [subagent] = next(span for span in spans if span["name"] == "agent")["children"]
    assert (subagent["usage"]["input"], subagent["cost_usd"]) == (700, 0.00255)
    assert session["cost_usd"] == ran.finished.result["cost_usd"] == 0.0441
    lines = list(timeline(loaded(ran, ran.id), 300, False))
    assert "Cost    $0.0441" in lines
    assert next(line for line in lines if "overloaded" in line).endswith("[2J")  # No advice follows.


@pytest.mark.parametrize(
    ("price", "usage", "costs"),
    [
        (Price(1, 2, cache_write_1h=4), Usage(1000, cache_write=1000), [0.005, 0.001, 0.004]),
        (None, Usage(1000), [None, 0.001, None]),
        (Price(1, 2), Usage(), [None, 0.001, None]),
    ],
)
def test_each_request_is_priced_on_its_own_route_and_unknown_is_never_zero(price, usage, costs):
    def request(effect, price, usage):
        route, call = Route("p", "anthropic", "m", price=price), CallOptions(cache_ttl="1h")
        header = ev.HeaderSet(reason="change", route=route, call=call, system="", tools=())
        return at(effect), header, ev.RequestSent(effect, ""), ev.Answered(AssistantMessage(), usage=usage)

    session = built((at(1), ev.TurnStarted(1)), request(2, Price(1, 2), Usage(1000)), request(3, price, usage))
    assert [span.cost_usd for _, span in session.children[0].walk()] == costs


def test_a_fork_keeps_the_subagents_of_what_it_copied(ran):
    fork = ran("sessions", "fork", ran.id).stdout.strip()
    assert [span.name for _, span in loaded(ran, fork).walk()].count("subagent") == 1
    trio.run(FileStore(ran.home / "sessions").delete, fork)


def test_parallel_calls_count_once_and_waiting_is_not_tool_time():
    session = built(
        (at(10), ev.TurnStarted(1), ev.RequestSent(2, "")),
        (at(12, 2), ev.ToolCalled("a", "read", {}), ev.ToolCalled("b", "read", {})),
        (at(13), ev.ToolStarted(3, "a"), ev.ToolStarted(4, "b")),
        (at(16, 3), ev.ToolFinished("a", "read", "")),
        (at(17, 4), ev.ToolFinished("b", "read", ""), ev.TurnEnded(turn=1, stop_reason="completed")),
    )
    assert times(session) == Times(model=2, tool=4, other=1)


def test_a_call_made_from_code_lies_within_its_caller():
    session = built(
        (at(1), ev.TurnStarted(1), ev.ToolCalled("a", "code", {}), ev.ToolStarted(3, "a")),
        (at(2), ev.ToolCalled("b", "read", {}, parent="a")),
        (at(4), ev.ToolFinished("b", "read", "")),
        (at(5, 3), ev.ToolFinished("a", "code", "")),
    )
    assert [(depth, span.name, span.seconds) for depth, span in session.walk()][2:] == [(2, "code", 4), (3, "read", 2)]
    assert times(session).tool == 4


def test_a_crash_leaves_no_outcome_and_the_time_until_the_resume_is_not_counted():
    session = built(
        (at(10), ev.TurnStarted(1)),
        (at(11), ev.RequestSent(2, "")),
        (Recover(at=9000), ev.Recovered(), ev.TurnEnded(turn=1, stop_reason="interrupted")),
    )
    assert times(session).total == 1
    assert "1 request with no outcome" in "\n".join(timeline(session, 80, False))


def test_gates_compactions_and_redirections_are_shown_but_their_text_is_not_exported():
    notes = (
        Checked("failed", HOSTILE),
        Compacted("manual", "summary", 900, 100),
        LoopWarned("no_progress", {}, HOSTILE, True),
        Redirected("no_progress", {}, 1, Usage(), ()),
        ev.Reminded("redirection", HOSTILE),
    )
    session = built((at(1), ev.TurnStarted(1), *notes))
    text = "\n".join(timeline(session, 200, False))
    assert all(word in text for word in ("verify · failed", "tokens_after=100", "loop warning", "redirected", "SECRET"))
    assert "SECRET" not in str(list(converted(session, with_content=False)))


def test_text_stays_text_in_the_page(ran):
    assert ran("trace", ran.id[-8:], "--html", "t.html").returncode == 0
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(source := (ran.workspace / "t.html").read_text())
    assert "details" in tags and not tags & {"script", "link", "img"}
    assert HOSTILE.replace("\x1b", r"\x1b") in texts and "default-src 'none'" in source


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_it_declines(ran, no_color):
    ours, theirs = pty.openpty()
    ran.finish(ran.start("trace", stdout=theirs, env={"NO_COLOR": no_color}))
    shown = os.read(ours, 65536)
    os.close(ours), os.close(theirs)
    assert (b"\x1b" in shown) == (not no_color) and b"SECRET" in shown and b"\x1b[2J" not in shown


def test_a_collector_decodes_the_export(ran, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20a=="}
    assert ran("trace", "--otlp", env=env).returncode == 0
    assert ran("trace", "--otlp", collector.url, "--otlp-content").returncode == 0
    (path, headers, bare), (_, _, full) = collector.posts
    assert (path, headers["authorization"]) == ("/v1/traces", "Bearer a==")
    assert b"SECRET" not in bare and b"SECRET" in full
    spans, again = (
        service.ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
        for body in (bare, full)
    )
    ids = [span.span_id for span in spans]
    assert ids == [span.span_id for span in again] and len(set(ids)) == len(ids)
    assert all(span.parent_span_id in ids and span.trace_id == spans[0].trace_id for span in spans[1:])
    assert {"invoke_agent fc-agent", "chat test", "execute_tool read"} <= {span.name for span in spans}
    inputs = [
        pair.value.int_value for span in spans for pair in span.attributes if pair.key.endswith("usage.input_tokens")
    ]
    assert sum(inputs) == ran.finished.result["usage"]["input"]
    pairs = [pair for span in spans for pair in span.attributes]
    assert sum(pair.value.double_value for pair in pairs if pair.key == "fc_agent.cost_usd") == pytest.approx(0.0441)
    assert {pair.value.string_value for pair in pairs if pair.key == "gen_ai.provider.name"} == {"openai"}
    assert "gen_ai.usage.cache_write.input_tokens" in {pair.key for pair in pairs}


def test_a_refusal_by_the_collector_is_a_failure(ran, collector):
    spans = list(converted(loaded(ran, ran.id), with_content=False))
    collector.answer = service.ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
    for collector.status, said in ((200, "rejected 2"), (401, "answered 401")):
        with pytest.raises(ExportFailed, match=said):
            trio.run(Collector.find(collector.url, {}).send, spans)


def test_the_variables_for_traces_come_first_and_bad_ones_are_named():
    given = {"ENDPOINT": "http://127.0.0.1/a", "TRACES_ENDPOINT": "http://127.0.0.1/b", "TRACES_TIMEOUT": "1500"}
    environ = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in given.items()}
    found = Collector.find("", environ)
    assert (found.address, found.timeout_s) == ("http://127.0.0.1/b", 1.5)
    for name, value in (("HEADERS", "secret"), ("HEADERS", "a=b%0Ac"), ("TRACES_TIMEOUT", "soon")):
        with pytest.raises(SettingsError, match=name):
            Collector.find("", environ | {f"OTEL_EXPORTER_OTLP_{name}": value})


def test_a_running_session_is_followed_then_read_damaged(cli):
    cli.replays = False
    arrived, release = threading.Event(), threading.Event()

    def held(_):
        arrived.set()
        release.wait(60)
        return "Done."

    with Provider([held]) as provider, cli.start(*cli.run_arguments(provider), "Go.") as run:
        assert arrived.wait(60)
        with cli.start("trace", "--follow", "--json") as follower:
            try:
                assert "Following" in follower.stderr.readline()
                assert "NO OUTCOME" in cli("trace").stdout
                release.set()
                spans = [json.loads(follower.stdout.readline()) for _ in range(3)]
            finally:
                release.set()
                follower.send_signal(signal.SIGINT)
            assert cli.finish(follower).returncode == 130
        assert cli.finish(run).returncode == 0
    assert [(span["kind"], span["status"]) for span in spans] == [("note", "ok"), ("request", "ok"), ("turn", "ok")]
    journal = cli.journal(cli.sessions[0])
    *lines, last = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines, b"garbage\n", last]))
    damaged = cli("trace")
    assert damaged.returncode == 0 and "damaged" in damaged.stderr and "turn 1" in damaged.stdout


def test_usage_sums_by_day_and_model_and_never_shows_unknown_as_zero(cli):
    today = date.today()
    for ago, model, size, cost in (
        (1, "big", 4000, 1.5),
        (1, "big", 4000, 1.0),
        (2, "local\x1b", 1000, None),
        (9, "big", 1, 7),
    ):
        append_usage(cli.home / "usage", today - timedelta(ago), "p", model, Usage(size, 0, size // 2), cost)
    view = json.loads(cli("usage", "--json", "--days", 5).stdout)
    assert [(each["responses"], each["cost_usd"]) for each in view["models"]] == [(2, 2.5), (1, None)]
    assert (view["total"]["cost_usd"], view["total"]["usage"]["input"]) == (None, 9000)
    text = cli("usage", "--days", 5).stdout
    weekdays = {line[:3]: line for line in text.splitlines()}
    assert "█" in weekdays[f"{today - timedelta(1):%a}"] and "░" in weekdays[f"{today - timedelta(2):%a}"]
    assert weekdays["Tot"].split()[-3:] == ["50%", "0", "unknown"] and "$2.50" in text and "\x1b" not in text
