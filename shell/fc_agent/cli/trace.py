"""`fc-agent trace`."""

import os
from typing import TYPE_CHECKING

import click

from fc_agent.base.errors import SettingsError, missing_extra
from fc_agent.views.printing import (
    STDERR,
    STDOUT,
    Display,
    json_line,
    print_error,
    print_warnings,
    text_line,
    write,
    write_to,
)

if TYPE_CHECKING:
    from fc_agent.storage.sql import OwnStore
    from fc_agent.views.tracing.span_builder import Pricing
    from fc_agent.views.tracing.spans import Span


@click.command()
@click.argument("given", metavar="[ID]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document; with --follow, a line for each span.")
@click.option("-f", "--follow", is_flag=True, help="Print each span as it ends, until Ctrl-C.")
@click.option("--html", metavar="FILE", help="Write one self-contained page; - is stdout.")
@click.option("--otlp", metavar="[URL]", is_flag=False, flag_value="", help="Post to an OpenTelemetry collector.")
@click.option("--otlp-content", is_flag=True, help="Post prompts, outputs and advice too.")
def trace(
    given: str | None, as_json: bool, follow: bool, html: str | None, otlp: str | None, otlp_content: bool
) -> int:
    """Show a session's timeline. Without ID, this directory's latest."""
    import trio

    from fc_agent.base.homes import Homes
    from fc_agent.cli.session_choice import latest_session, load_enabled_plugins
    from fc_agent.cli.stores import chosen_store
    from fc_agent.views.tracing import terminal
    from fc_agent.views.tracing.stored import load, pricing

    exports = html is not None or otlp is not None
    if exports and (follow or as_json):
        raise SettingsError("--html and --otlp cannot be used with --follow or --json. Run them one after the other.")
    if otlp_content and otlp is None:
        raise SettingsError("--otlp-content needs --otlp.")
    load_enabled_plugins()
    store, prices = chosen_store(), pricing(Homes.find(os.environ).cache)
    session_id = latest_session(store, None) if given is None else store.complete_id(given)
    if follow:
        return _follow(store, session_id, prices, as_json)
    session, warnings = trio.run(load, store, session_id, prices)
    print_warnings(*warnings)
    if exports:
        delivered = html is None or _write_page(session, warnings, html)
        delivered &= otlp is None or _export(session, otlp, otlp_content)
    elif as_json:
        delivered = write(STDOUT, json_line(terminal.as_json(session), indent=True))
    else:
        display = Display.find()
        delivered = display.show(terminal.timeline(session, display.width, display.colour))
    return 0 if delivered else 1


def _follow(store: "OwnStore", session_id: str, prices: "Pricing", as_json: bool) -> int:
    import trio

    from fc_agent.views.tracing import terminal
    from fc_agent.views.tracing.stored import follow

    def show(depth: int, span: "Span") -> bool:
        if as_json:
            return write(STDOUT, json_line(terminal.as_json(span, deep=False) | {"depth": depth}))
        display = Display.find()
        return display.show([terminal.row(span, depth, display.width, display.colour)])

    write(STDERR, text_line(f"Following {session_id}. Ctrl-C stops."))
    trio.run(follow, store, session_id, prices, show, print_warnings)
    return 1  # It returns only when stdout can no longer be written.


def _write_page(session: "Span", warnings: list[str], path: str) -> bool:
    from fc_agent.views.tracing.page import page

    delivered = write_to(path, page(session, warnings).encode(errors="replace"), "--html")
    if path != "-":
        write(STDERR, text_line(f"Wrote {path}"))
    return delivered


def _export(session: "Span", url: str, with_content: bool) -> bool:
    import trio

    try:
        from fc_agent.views.tracing.otlp import Collector, ExportFailed, converted
    except ModuleNotFoundError:
        raise missing_extra("otel", "--otlp") from None

    collector, spans = Collector.find(url, os.environ), list(converted(session, with_content=with_content))
    try:
        trio.run(collector.send, spans)
    except ExportFailed as error:
        print_error(f"The export to {collector.address} failed. {error}")
        return False
    write(STDERR, text_line(f"Sent {len(spans)} spans to {collector.address}"))
    return True
