"""The answers given for a whole project. They are kept with the user's data, where no project can supply them."""

import fcntl
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import orjson

from fc_agent.base.atomic import make_private_directory, write_atomically
from fc_agent.base.errors import SettingsError
from fc_agent.base.homes import Homes
from fc_agent.settings.files import read_json_object
from fc_agent.settings.layers import Layer
from fc_core.jsonvalue import clean_text


def remembered_file(homes: Homes, workspace: Path) -> Path:
    return homes.data / "permissions" / f"{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]}.json"


def remembered_layer(homes: Homes, workspace: Path) -> Layer:
    path = remembered_file(homes, workspace)
    rules = _rules_in(path)
    return Layer(str(path), {"permissions": {"allow": rules}} if rules else {})


def remember(homes: Homes, workspace: Path, rules: Sequence[str]) -> None:
    """Raises OSError or SettingsError."""
    path = remembered_file(homes, workspace)
    make_private_directory(path.parent)
    for each in (path, path.with_suffix(".lock")):
        each.touch(0o600)  # Writing keeps the mode.
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another session may be adding its own.
        content = {"workspace": clean_text(str(workspace)), "allow": list(dict.fromkeys([*_rules_in(path), *rules]))}
        write_atomically(path, orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def _rules_in(path: Path) -> list[str]:
    rules = read_json_object(path).get("allow", [])
    if not isinstance(rules, list) or not all(isinstance(each, str) for each in rules):
        raise SettingsError(f"{path}: allow must be a list of rules. Mend it, or remove the file.")
    return rules
