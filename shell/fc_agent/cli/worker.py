"""`fc-agent worker`, and the options that it shares with `submit`."""

import os
from importlib.util import find_spec

import click

from fc_agent.base.errors import missing_extra
from fc_agent.cli.options import stacked
from fc_agent.views.printing import print_error

cluster_options = stacked(
    click.option("--address", metavar="HOST:PORT", help="Default: TEMPORAL_ADDRESS, or 127.0.0.1:7233."),
    click.option("--namespace", metavar="NAME", help="Default: TEMPORAL_NAMESPACE, or default."),
    click.option("--queue", metavar="NAME", default="fc-agent", show_default=True, help="The task queue."),
)


def need_temporal(command: str) -> None:
    if find_spec("temporalio") is None:
        raise missing_extra("temporal", f"fc-agent {command}")


@click.command()
@cluster_options
@click.option("--slots", type=click.IntRange(2), default=100, show_default=True, help="Activities at one time.")
def worker(address: str | None, namespace: str | None, queue: str, slots: int) -> int:
    """Run sessions from a Temporal queue.

    All workers and clients need the same FC_AGENT_HOME and the same workspaces. Keys come from this environment.
    """
    need_temporal("worker")
    import asyncio

    from fc_agent.base.homes import Homes
    from fc_agent.hosts.temporal.activities import serve
    from fc_agent.hosts.temporal.client import connect
    from fc_agent.runtime.setup import Surroundings

    # The cluster's credentials are not for the model's commands.
    environ = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    around = Surroundings(environ=environ, homes=Homes.find(environ))

    async def main() -> None:
        await serve(await connect(address, namespace, around.homes), queue, slots, around, print_error)

    asyncio.run(main())
    return 0
