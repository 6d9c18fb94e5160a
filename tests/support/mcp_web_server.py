"""An MCP server of the official SDK on a loopback port, with resources and prompts, and OAuth if wanted."""

import secrets
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Authority:
    """Approves whoever asks. A refresh token works once."""

    def __init__(self, *, registers=True):
        self.registers, self.clients, self.codes, self.access, self.refresh, self.grants = registers, {}, {}, {}, {}, []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, asked = secrets.token_hex(16), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 300, client_id=client.client_id, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.resource, "code")

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._issue(client, refresh_token.resource, "refresh")

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, resource, grant):
        self.grants.append(grant)
        access, refresh = secrets.token_hex(20), secrets.token_hex(20)
        common = {"client_id": client.client_id, "scopes": [], "resource": resource}
        self.access[access] = AccessToken(token=access, **common)
        self.refresh[refresh] = RefreshToken(token=refresh, **common)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


def _build(origin, url, authority):
    auth = authority and AuthSettings(
        issuer_url=origin,
        resource_server_url=url,
        validate_token_resource=True,
        client_registration_options=ClientRegistrationOptions(enabled=authority.registers),
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer(
        "wiki", instructions="Read the index first.", log_level="CRITICAL", auth=auth, auth_server_provider=authority
    )

    @server.tool()
    def whoami() -> str:
        return f"You hold {get_access_token().token}."

    @server.tool(structured_output=False)
    def pad(megabytes: int) -> str:
        return "x" * (megabytes * 2**20)

    @server.resource("wiki://index", description="All pages")
    def index() -> str:
        return "home, faq"

    @server.resource("wiki://page/{name}")
    def page(name: str) -> str:
        return f"The page {name}."

    @server.prompt(description="Review a page")
    def review(page: str, focus: str = "style") -> str:
        return f"Review {page} for {focus}."

    return server


@contextmanager
def serving(transport="http", authority=None, **options):
    """Gives the URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        url = f"{origin}/{'sse' if transport == 'sse' else 'mcp'}"

        def app():  # Made in the server's thread, or its locks would belong to the test's event loop.
            built = _build(origin, url, authority)
            return built.sse_app() if transport == "sse" else built.streamable_http_app(**options)

        server = uvicorn.Server(uvicorn.Config(app, factory=True, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
