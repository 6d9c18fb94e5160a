"""What release bc40c26 stored: a copy to work on, and the parts of the command's reports that must not change."""

import json
import shutil
from hashlib import blake2b, sha256
from pathlib import Path
from zlib import crc32

import zstandard

from support.command import Command

FIXTURE = Path(__file__).parents[2] / "fixtures" / "release-bc40c26"
MADE_IN = Path("/tmp/fc-agent-fixture")


class Installation(Command):
    """The command, with a home and two projects laid out as in the fixture."""

    def __init__(self, root):
        super().__init__(root)
        self.workspace.rmdir()
        self.workspace, self.trusted, self.home = root / "project", root / "trusted", root / "home"
        self.env["FC_AGENT_HOME"] = str(self.home)

    def json(self, *arguments):
        finished = self(*arguments, "--json")
        assert (finished.returncode, finished.stderr) == (0, "")
        return json.loads(finished.stdout)


def copy_to(root):
    """The fixture as if it had been made in `root`. Every record of every journal keeps its bytes.

    The checksum and the names are worked out here as the release did it. If the product's own functions were used,
    a change to them would go unnoticed.
    """
    copy = Installation(root)
    for folder in (copy.workspace, copy.trusted, copy.home):
        shutil.copytree(FIXTURE / folder.name, folder)

    def moved(data):
        return data.replace(bytes(MADE_IN), bytes(root))

    def with_header_moved(journal):
        header, records = journal.split(b"\n", 1)
        body = moved(header.split(b",", 1)[1])
        return b'{"crc":"%08x",%b\n%b' % (crc32(body), body, records)

    for path in copy.home.glob("sessions/*/journal.jsonl"):
        path.write_bytes(with_header_moved(path.read_bytes()))
    for path in copy.home.glob("sessions/*/journal.jsonl.zst"):
        packer = zstandard.ZstdCompressor(level=9, write_checksum=True)
        path.write_bytes(packer.compress(with_header_moved(zstandard.decompress(path.read_bytes()))))
    for pattern in ("sessions/*/undo/changes.jsonl", "trust/*.json", "permissions/*.json"):
        for path in copy.home.glob(pattern):
            path.write_bytes(moved(path.read_bytes()))
    for old, new in zip(_named_by_path(MADE_IN), _named_by_path(root), strict=True):
        (copy.home / old).rename(copy.home / new)
    return copy


def _named_by_path(root):
    project = sha256(bytes(root / "project")).hexdigest()
    yield f"memory/project-{project[:12]}"
    yield f"permissions/{project[:24]}.json"
    for name in (".fc-agent/settings.json", "package.json", ".mcp.json"):
        yield f"trust/{blake2b(bytes(root / 'trusted' / name), digest_size=12).hexdigest()}.json"


def listing(cli):
    kept = ("created", "parent", "depth", "turns", "stop_reason", "first_prompt", "archived", "problem")
    return {each["id"]: _only(kept, each) for each in cli.json("sessions", "list", "--all", "-n", 100)}


def conversation(cli, session):
    """A notice is worded when it is shown, so its text may change."""
    messages = cli.json("sessions", "show", session)["messages"]
    for message in messages:
        if message["role"] == "notice":
            del message["text"]
        else:
            message["text"] = abridged(message["text"])
    return [_only(("turn", "role", "text", "tool_calls", "id", "name", "is_error"), each) for each in messages]


def abridged(text):
    return text if len(text) <= 200 else "sha256:" + sha256(text.encode()).hexdigest()


def timeline(cli, session):
    """The spans, depth first, without their wording."""

    def spans(span, depth):
        kept = ("kind", "status", "seq", "usage", "cost_usd", *(["name"] if span["kind"] == "tool" else []))
        yield {"depth": depth, **_only(kept, span)}
        for child in span["children"]:
            yield from spans(child, depth + 1)

    return list(spans(cli.json("trace", session), 0))


def spending(cli):
    return _only(("days", "models", "total"), cli.json("usage", "--days", 36500))


def _only(keys, mapping):
    return {key: mapping[key] for key in keys if key in mapping}
