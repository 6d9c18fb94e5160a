"""OAuth, which the SDK performs. Only `fc-agent mcp login` opens a browser: an agent uses and refreshes what it stored.

Tokens are encrypted, so no search or dump of the user's folders shows one. The key beside them is named like a secret,
which makes the file tools withhold it, and the sandbox hides the whole folder.
"""

import secrets
from contextlib import suppress

from mcp.client.oauth import (
    AuthorizationHandler,
    FileOAuthStore,
    OAuthApp,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from fc_agent.base.atomic import make_private_directory, privately, sync_file
from fc_agent.features.mcp.config import Server


async def log_in(server: Server) -> None:
    """Raises OAuthError or OSError."""
    make_private_directory(server.token_key.parent)
    with suppress(FileExistsError), open(server.token_key, "xb", buffering=0, opener=privately) as file:
        file.write(secrets.token_hex(32).encode())
        sync_file(file.fileno())
    issuer = (await _auth(server).discover()).authorization_server.issuer if server.oauth.client_id else None
    await _auth(server, issuer, authorize_in_browser).authorize()


async def stored_login(server: Server) -> UserAuth | None:
    """The key must exist. A client's secret goes only to the issuer at which the user logged in."""
    tokens = await _auth(server).get_tokens()
    return _auth(server, tokens.authorization_server.issuer) if tokens else None


def _auth(server: Server, issuer: str | None = None, ask_user: AuthorizationHandler | None = None) -> UserAuth:
    given, client = server.oauth, None
    if issuer and given.client_id:
        client = RegisteredClient(issuer=issuer, client_id=given.client_id, client_secret=given.client_secret or None)
    settings = ServerSettings(
        client=client,
        scopes=given.scopes or None,
        redirect_uri=f"http://localhost:{given.callback_port}/callback" if given.callback_port else None,
        allow_fixed_redirect_uri=bool(given.callback_port),
    )
    app = OAuthApp(
        "fc-agent",
        store=FileOAuthStore(server.token_key.parent, encryption_key=server.token_key.read_bytes()),
        authorization_handler=ask_user,
        server_settings={server.url: settings},
    )
    return app.auth(server.url, user_id="local")
