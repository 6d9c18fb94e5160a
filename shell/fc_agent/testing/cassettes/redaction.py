"""Keeps three things out of a cassette: secrets, this machine's paths, and whatever the test says may vary."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote

from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.base.text import decode_text
from fc_agent.providers.keys import is_secret_name
from fc_agent.providers.logins import logins
from fc_agent.settings.files import read_json_object
from fc_agent.testing.recording.masking import SECRET, SESSION_ID, Mask
from fc_agent.workspace.gitfiles import repository_root
from fc_agent.workspace.instructions import project_folders
from fc_core.jsonvalue import JsonObject

Scrub: TypeAlias = str | re.Pattern[str] | Collection[str | re.Pattern[str]]

MAX_FILE_BYTES = 1_000_000
SECRET_PATH = re.compile(
    r"(?:^|/)(?:\.env(?:rc|\.(?!example$|sample$|template$)[^/]+)?|[^/]+\.(?:env|pem|key|p12|pfx|jks|keystore|tfvars)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|\.(?:netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)"
    r"|(?:credentials|secrets)(?:\.(?:json|ya?ml|toml))?|\.(?:ssh|aws|gnupg|kube|docker)/.*)$",
    re.IGNORECASE,
)
"""The content of such a file is never stored."""
_URL_PASSWORD = re.compile(r"(://[^\s/:@\"']*:)([^\s/\"']+)(?=@)")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\Z)", re.DOTALL)
_ASSIGNMENT = re.compile(r"""^\s*(?:export )?(\w+) *= *(?:"([^"\n]*)"|'([^'\n]*)'|["']?(\S+))""", re.MULTILINE)
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w.+/=-]{11,}|[\w+=-]{20,}")
_BEARER = re.compile(r"\bBearer ([\w.~+/=-]+)")
_SCRUBBED = re.compile(r"\{\{@scrubbed \d+\}\}")
_UNNUMBERED = "{{@scrubbed}}"
_PLACEHOLDER = re.compile(r"(\{\{@[\w ]+\}\})")
_STRUCTURE = {"type", "id", "call_id", "name", "by", "source", "origin", "kind", "finish", "stop_reason", "event"}
_STRUCTURE |= {"before", "after", "full_digest", "media_type", "data", "base64", "deltas", "answer", "decision"}
_STRUCTURE |= {"status", "rejected", "route", "routes", "tools", "sources", "found", "given", "of_project", "marks"}
"""Keys of the format whose values a user's pattern, such as one for numbers, must not reach."""
_FREE_FORM = {"arguments", "details", "yours"}
"""Below these the keys are the user's, so a key such as "name" is no part of the format there."""


def project_root(workspace: Path) -> Path:
    return repository_root(workspace) or workspace


def patterns_of(scrub: Scrub) -> list[re.Pattern[str]]:
    try:
        return [re.compile(each) for each in ([scrub] if isinstance(scrub, str | re.Pattern) else scrub)]
    except re.error as error:
        raise ValueError(f"scrub has {error.pattern!r}, which is not a regular expression: {error}.") from None


class Redaction(Mask):
    """For one workspace. `scrubbed` holds the values behind the placeholders, and a whole cassette shares it."""

    def __init__(
        self,
        workspace: Path,
        homes: Homes,
        environ: Mapping[str, str],
        patterns: Sequence[re.Pattern[str]] = (),
        scrubbed: dict[str, str] | None = None,
    ) -> None:
        home = Path(environ.get("HOME") or Path.home())
        super().__init__(
            {"workspace": workspace, "root": project_root(workspace), "config": homes.config, "home": home}
        )
        self._workspace, self._patterns = workspace, patterns
        self._scrubbed = {} if scrubbed is None else scrubbed
        self.add_secrets([*_secrets_among(environ.items()), *logins(environ).values()])
        self.learn_from_files()
        with suppress(SettingsError):
            self.without_credentials(read_json_object(homes.config / "settings.json"))

    def learn_from_files(self) -> None:
        """Learn the secrets in the project's files: the model may come to read them, or a command to print them."""
        for folder in project_folders(self._workspace):
            for path in (*folder.glob(".env*"), *folder.glob("*.env")):
                if path.suffix not in (".example", ".sample", ".template"):
                    self.learn_from(path)
            for name, key in ((".mcp.json", "mcpServers"), (".fc-agent/settings.json", "mcp_servers")):
                with suppress(SettingsError):
                    self.without_credentials({"mcp_servers": read_json_object(folder / name).get(key)})

    def learn_from(self, path: Path) -> None:
        """Learn the secrets in a file of `NAME=VALUE` lines."""
        with suppress(FileNotFoundError, PermissionError):  # What cannot be read here, the agent cannot read either.
            if path.is_file():
                with path.open("rb") as file:
                    found = _ASSIGNMENT.findall(decode_text(file.read(MAX_FILE_BYTES)))
                self.add_secrets(_secrets_among((name, "".join(value)) for name, *value in found))

    def without_credentials(self, settings: JsonObject) -> JsonObject:
        """The settings without the literal values of a server's `env` and `headers`.

        It also learns the secrets among them, which are masked everywhere from then on.
        """
        self.add_secrets(_BEARER.findall(repr(settings)))  # As in a hook's command.

        def hidden(value: Any, table: str) -> Any:
            if isinstance(value, list | tuple):
                words = [str(each) for each in value]
                flags = [*pairwise(words), *(each.partition("=")[::2] for each in words)]
                self.add_secrets(_secrets_among(each for each in flags if each[0].startswith("-") or each[0].isupper()))
                return [hidden(each, "") for each in value]
            if not isinstance(value, Mapping):
                self.add_secrets(_secrets_among([(table, str(value))]))
                return value
            if table not in ("env", "headers"):
                return {key: hidden(each, key) for key, each in value.items()}
            literal = {name: str(each) for name, each in value.items() if not re.search(r"\$\{\w+\}", str(each))}
            self.add_secrets(_secrets_among(literal.items()))
            words = [word for each in literal.values() for word in each.split()]
            self.add_secrets(word for word in words if _LIKE_A_TOKEN.fullmatch(word))
            return {name: SECRET if name in literal else each for name, each in value.items()}

        def kept(table: JsonObject) -> JsonObject:
            """A key's command may hold the key, and playing needs none."""
            return {
                key: hidden(value, key) if key in ("mcp_servers", "headers") else value
                for key, value in table.items()
                if key != "api_key_command"
            }

        if isinstance(providers := settings.get("providers"), Mapping):
            providers = {name: kept(each) if isinstance(each, Mapping) else each for name, each in providers.items()}
            settings = {**settings, "providers": providers}
        return kept(settings)

    def text(self, text: str) -> str:
        text = _URL_PASSWORD.sub(lambda found: found[1] + SECRET, _PRIVATE_KEY.sub(SECRET, text))
        return super().text(SESSION_ID.sub("{{@session}}", text))

    def stored(self, value: Any) -> Any:
        """JSON as a cassette holds it."""
        name_for = partial(_placeholder_for, self._scrubbed)
        return _mapped(
            value, lambda text, is_free: _scrub(self.text(text), self._patterns if is_free else (), name_for)
        )

    def played(self, value: Any) -> Any:
        """JSON from a cassette, with this run's paths, and this run's values for what was scrubbed."""

        def restored(text: str, _: bool) -> str:
            return self.expand(_SCRUBBED.sub(lambda found: self._scrubbed.get(found[0], found[0]), text))

        return _mapped(value, restored)

    def agrees(self, recorded: Any, now: Any) -> bool:
        """Whether JSON of this run is what a cassette holds. Learns what the placeholders stand for this time."""
        if isinstance(recorded, dict) and isinstance(now, Mapping):
            same_keys = recorded.keys() == now.keys()
            return same_keys and all(self.agrees(each, now[key]) for key, each in recorded.items())
        if isinstance(recorded, list | tuple) and isinstance(now, list | tuple):
            return len(recorded) == len(now) and all(map(self.agrees, recorded, now))
        if not (isinstance(recorded, str) and isinstance(now, str)):
            return bool(recorded == now)
        masked = self.text(now)
        if recorded in (now, masked) or self.expand(recorded) == now:
            return True
        values: list[str] = []

        def take(value: str) -> str:
            values.append(value)
            return _UNNUMBERED

        blanked = _scrub(masked, self._patterns, take)
        # A secret that was known when this was recorded need not be known now.
        pieces = _SCRUBBED.sub(_UNNUMBERED, recorded).split(SECRET)
        if not re.fullmatch(r"\S*".join(map(re.escape, pieces)), blanked):
            return False
        self._scrubbed.update(zip(_SCRUBBED.findall(recorded), values, strict=False))
        return True

    def shown(self, value: Any) -> Any:
        """JSON of this run, to be set beside `unnumbered` JSON from a cassette."""

        def blanked(text: str, is_free: bool) -> str:
            return _scrub(self.text(text), self._patterns if is_free else (), lambda _: _UNNUMBERED)

        return unnumbered(_mapped(value, blanked))


def scrubbed_late(value: Any, patterns: Sequence[re.Pattern[str]], scrubbed: dict[str, str]) -> Any:
    """JSON from a cassette that was made without `scrub`, as it would be with it."""
    name_for = partial(_placeholder_for, scrubbed)
    return _mapped(value, lambda text, is_free: _scrub(text, patterns if is_free else (), name_for))


def holds_scrubbed(value: Any) -> bool:
    return _SCRUBBED.search(repr(value)) is not None


def unnumbered(value: Any) -> Any:
    """The numbers depend on the order in which values were met, so they are no difference."""
    return _mapped(value, lambda text, _: _SCRUBBED.sub(_UNNUMBERED, text))


def _scrub(text: str, patterns: Sequence[re.Pattern[str]], name_for: Callable[[str], str]) -> str:
    """Matches are replaced from left to right, and never within a placeholder."""
    if not patterns:
        return text
    pieces = []
    for index, piece in enumerate(_PLACEHOLDER.split(text)):
        spans = [] if index % 2 else [found.span() for each in patterns for found in each.finditer(piece)]
        done = 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if done <= start < end:
                pieces += [piece[done:start], name_for(piece[start:end])]
                done = end
        pieces.append(piece[done:])
    return "".join(pieces)


def _placeholder_for(scrubbed: dict[str, str], value: str) -> str:
    """Numbered, so that an id which one tool returned reaches the next tool as it is in that run."""
    new = f"{{{{@scrubbed {len(scrubbed) + 1}}}}}"
    name = next((name for name, known in scrubbed.items() if known == value), new)
    scrubbed[name] = value
    return name


def _secrets_among(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in pairs:
        if is_secret_name(name.replace("-", "_")) or name.lower() in ("authorization", "cookie"):
            yield from (value, value.rpartition(" ")[2] if name.lower() == "authorization" else "")
        for _, password in _URL_PASSWORD.findall(value):
            # A word such as "postgres" is hidden in its URL, but would garble other text.
            yield from (password, unquote(password)) if value.count(password) == 1 else ()
        if "://" in value:
            query = parse_qsl(value.partition("?")[2])
            yield from (each for key, each in query if is_secret_name(key.replace("-", "_")))


def _mapped(value: Any, change: Callable[[str, bool], str], is_free: bool = True, is_within: bool = False) -> Any:
    """`change` is told whether a text is free text, and not a part of the format."""
    if isinstance(value, str):
        return change(value, is_free)
    if isinstance(value, list | tuple):
        return [_mapped(each, change, is_free, is_within) for each in value]
    if not isinstance(value, Mapping):
        return value
    return {
        change(key, False): _mapped(
            each, change, is_free and (is_within or key not in _STRUCTURE), is_within or key in _FREE_FORM
        )
        for key, each in value.items()
    }
