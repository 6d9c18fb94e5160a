"""`fc-agent models`."""

from typing import Any

import click

from fc_agent.cli.options import json_option, setting_options, take_settings, workspace_option
from fc_agent.views.printing import STDOUT, json_line, print_error, print_text, print_warnings, write


@click.command()
@setting_options
@workspace_option
@json_option
def models(cwd: str, as_json: bool, **given: Any) -> int:
    """List the endpoint's models, with windows and prices. Spends no tokens."""
    import trio

    from fc_agent.providers.listing import EndpointError

    try:
        rows = trio.run(_rows, take_settings(given), cwd)
    except EndpointError as error:
        cure = " Some endpoints list no models: name one with --model." if error.status == 404 else ""
        print_error(f"{error}{cure}")
        return 1
    if as_json:
        write(STDOUT, json_line(rows, indent=True))
    elif not rows:
        print_error("The endpoint lists no models.")
    else:
        table = [("MODEL", "WINDOW", "$/M IN", "$/M OUT"), *map(_cells, rows)]
        width = max(len(name) for name, *_ in table)
        for name, *figures in table:
            print_text(f"{name:<{width}}" + "".join(f"{each:>11}" for each in figures))
    return 0


async def _rows(given: dict[str, Any], cwd: str) -> list[dict[str, Any]]:
    import os
    from contextlib import aclosing

    from attrs import evolve

    from fc_agent.cli.settings_in_force import settings_at
    from fc_agent.harness.lifecycle import workspace_at
    from fc_agent.providers.connections import Connections
    from fc_agent.providers.listing import Endpoint, list_models
    from fc_agent.providers.prices import price_of

    standing, settings = settings_at(workspace_at(cwd), given)
    print_warnings(*standing.warnings, *settings.warnings)
    async with aclosing(Connections()) as connections:
        route = Endpoint.of(settings.options, os.environ, connections).route
        listed = await list_models(settings.options, os.environ, connections)
    prices = [price_of(evolve(route, model=each.name, price=each.price)) for each in listed]
    return [
        {
            "provider": route.provider,
            "model": each.name,
            "context_window": each.window,
            "price": price and {"input": price.input, "output": price.output},
        }
        for each, price in zip(listed, prices, strict=True)
    ]


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    prices = [f"{each:g}" for each in row["price"].values()] if row["price"] else ["?", "?"]
    return " ".join(row["model"].split()), f"{row['context_window']:,}" if row["context_window"] else "?", *prices
