"""`fc-agent login`."""

import click


@click.command()
@click.argument("provider", required=False)
@click.option("--base-url", metavar="URL", help="The server that the key is for. Default: the provider's.")
@click.option("--remove", is_flag=True, help="Forget the stored key.")
def login(provider: str | None, base_url: str | None, remove: bool) -> None:
    """Store a provider's key, where only you can read it.

    The key is asked for, or read from stdin. It is only ever sent to the server that it was stored for.
    """
    from fc_agent.cli.onboarding import login_command

    login_command(provider, base_url, remove)
