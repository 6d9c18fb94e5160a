"""Where a preset's requests go: the base URL that the user gave, the vendor's variable, or the vendor."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from fc_agent.base.errors import SettingsError
from fc_agent.settings.presets import Preset

_VERTEX_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


def base_url_of(given: str | None, preset: Preset, environ: Mapping[str, str]) -> str:
    if given or (moved := preset.moved_to(environ)):
        url = _checked(given, "The base URL") if given else _checked(moved, preset.url_variable)
        return url if "/projects/" in url else url + _filled(preset.url_tail, preset, environ)
    url, tail = preset.base_url, _filled(preset.url_tail, preset, environ)
    if location := re.search("/locations/([^/]+)", tail):
        url = url.replace("{VERTEX_HOST}", _VERTEX_HOSTS.get(location[1], f"{location[1]}-aiplatform.googleapis.com"))
    return _checked(_filled(url, preset, environ) + tail if preset.is_cloud else url, "The base URL")


def url_for(base_url: str, path: str) -> str:
    """A query in the base URL, which is Azure's `api-version`, stays at the end."""
    base, _, query = base_url.partition("?")
    return f"{base.rstrip('/')}{path}{'&' if '?' in path else '?'}{query}" if query else base + path


def origin_of(url: str) -> str:
    """Two URLs with one origin reach the same server."""
    scheme, _, rest = url.strip().lower().partition("://")
    return f"{scheme}://{re.split('[/?#]', rest)[0].removesuffix(':443' if scheme == 'https' else ':80')}"


def _filled(template: str, preset: Preset, environ: Mapping[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        names = found[1].split("|")
        for name in names:
            if value := name if name.islower() else environ.get(name, "").strip():
                # Anything else could turn a vendor's host into another.
                if not re.fullmatch(r"[\w.:-]+" if "PROJECT" in name else r"[\w-]+", value, re.ASCII):
                    raise SettingsError(f"{name} must be a plain name, but it is {value!r:.80}. Correct it.")
                return value
        whole = [] if template is preset.url_tail else [preset.url_variable]
        raise SettingsError(f"The address is not known: set {' or '.join(names + whole)}, or give --base-url.")

    return re.sub(r"\{([\w|]+)\}", value_of, template)


def _checked(url: str, what: str) -> str:
    example = "Write it as http://127.0.0.1:8080/v1."
    try:
        parts = urlsplit(url.strip())
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError as error:
        raise SettingsError(f"{what} is not a URL: {error}. {example}") from None
    if "@" in parts.netloc or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        raise SettingsError(f"{what} is journalled, so it cannot hold credentials. Set the key's variable instead.")
    if not is_usable or not url.strip().isprintable() or " " in url.strip():
        raise SettingsError(f"{what} {url!r} is not an http or https URL. {example}")
    return url.strip().rstrip("/")
