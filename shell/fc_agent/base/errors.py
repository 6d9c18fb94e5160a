"""Failures that a person can act on. Each message says what to do."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from returns.result import Result

T = TypeVar("T")


class AgentError(Exception):
    """The base of this package's own errors."""


class SettingsError(AgentError):
    """A setting, option or key is missing or wrong. Nothing ran."""


class MissingKey(SettingsError):
    """Storing a key would cure this."""


class SessionError(AgentError):
    """A session is missing, in use, damaged, too new, or closed."""


class StorageError(AgentError):
    """The journal could not be written, so the action did not happen."""


class NoSuchSession(SessionError):
    """The store has no session with this id."""


def unwrap_or_raise(parsed: "Result[T, str]", error_for: Callable[[str], Exception]) -> T:
    """Returns the parsed value, or raises the error that `error_for` makes from the problem."""
    if (problem := parsed.swap().value_or(None)) is not None:
        raise error_for(problem) from None
    return parsed.unwrap()


def missing_extra(extra: str, feature: str) -> SettingsError:
    """An error that says how to install the extra from where this copy came. The name on PyPI is another project's."""
    import json
    import shlex
    import sys
    from importlib.metadata import distribution
    from urllib.parse import unquote, urlsplit

    origin = json.loads(distribution("fc-agent").read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    if "vcs_info" in origin:
        commit = origin["vcs_info"]["commit_id"]
        url = url._replace(netloc=url.netloc or "localhost")  # Older pips refuse `name @ git+file:///path`.
        arguments = [f"fc-agent[{extra}] @ {origin['vcs_info']['vcs']}+{url.geturl()}@{commit}"]
    elif url.scheme == "file":
        arguments = ["-e"] * bool(origin.get("dir_info", {}).get("editable")) + [f"{unquote(url.path)}[{extra}]"]
    else:
        arguments = [f"fc-agent[{extra}] @ {url.geturl()}" if url.scheme else f"path/to/fc-agent[{extra}]"]
    line = shlex.join([sys.executable, "-m", "pip", "install", *arguments])
    return SettingsError(f"{feature} needs the extra {extra!r}. Install it with: {line}")
