"""Which URLs can be fetched, and which addresses are on the public internet. Nothing here touches the network."""

import re
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import httpx

from fc_agent.runtime.tool import ToolError

_NAT64 = IPv6Network("64:ff9b::/96")
# Also keeps `*` out of the rule that an approval would save.
_HOST = re.compile(r"[a-z0-9_:][a-z0-9_.:-]*")


def parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    try:
        url = base.join(text.strip()) if base else httpx.URL(text.strip())
        is_usable = url.scheme in ("http", "https") and _HOST.fullmatch(host_of(url)) and 0 <= (url.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        is_usable = False
    if not is_usable:
        raise ToolError(f"{text!r:.200} cannot be fetched. Give a whole URL that starts with http:// or https://.")
    if url.userinfo:
        raise ToolError("A URL with a user name or password is not fetched.")
    return url


def host_of(url: httpx.URL) -> str:
    """The one spelling that is both judged and looked up."""
    return url.raw_host.decode("ascii").lower()


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        if ip.is_site_local:
            return False
        # An IPv6 address that carries an IPv4 one leads wherever that does.
        ip = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast and not ip.is_reserved
