"""`fc-agent usage`."""

import os
from datetime import date, timedelta

import click

from fc_agent.base.errors import StorageError
from fc_agent.cli.options import json_option
from fc_agent.views.printing import STDOUT, Display, json_line, write


@click.command()
@click.option("--days", type=click.IntRange(1, 36500), default=90, metavar="N", help="Today included. Default: 90.")
@json_option
def usage(days: int, as_json: bool) -> int:
    """Show tokens, cache hits and cost by day and model."""
    from fc_agent.base.homes import Homes
    from fc_agent.storage.usage import read_usage
    from fc_agent.views.tracing import usage_report

    today = date.today()
    since = today - timedelta(days - 1)
    try:
        rows = read_usage(Homes.find(os.environ).data / "usage", since)
    except OSError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}. Mend or remove it.") from None
    until = max([today, *(row.day for row in rows)])  # Another time zone may have been a day ahead.
    if as_json:
        return 0 if write(STDOUT, json_line(usage_report.as_json(rows, since, until), indent=True)) else 1
    display = Display.find()
    return 0 if display.show(usage_report.report(rows, since, until, display.width, display.colour)) else 1
