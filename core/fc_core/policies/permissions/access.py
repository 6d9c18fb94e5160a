"""What a call would touch. Only the host can tell, because paths are judged after resolving links."""

from typing import Literal

from attrs import field, frozen

from fc_core.config import Mode
from fc_core.payloads import ADDED, Note, Reply, Request

UNKNOWN = "\N{HORIZONTAL ELLIPSIS}"


@frozen
class Inspect(Request):
    """Answer with the `Access` of this call, as things stand now."""

    type = "access/inspect"
    read_only = True
    call_id: str


@frozen
class Access(Reply):
    type = "access/found"
    reads: tuple[str, ...] = ()
    """Absolute paths with links resolved, like `writes`."""
    writes: tuple[str, ...] = ()
    command: str | None = None
    hosts: tuple[str, ...] = ()
    read_as: tuple[str, ...] = ()
    """Paths as the call gave them where a link leads elsewhere, and the files that a command such as `cp` names.

    `written_as` is the same for writes. Only restrictions look at these two, never an allow rule.
    """
    written_as: tuple[str, ...] = ()
    parts: tuple[str, ...] | None = None
    """The commands in `command` that are not plainly read-only, as written. None if the host did not parse it."""
    forms: tuple[str, ...] = ()
    """Each command in every spelling that a deny rule should see. One that ends in `UNKNOWN` goes on unforeseeably."""
    doubt: str = ""
    """Why `parts` and `forms` may not be all that runs."""
    sandboxed: bool = False
    folder: str = field(default="", metadata=ADDED)
    """Where `command` starts, with links resolved. Empty for the workspace."""
    confined_in: Mode | None = field(default=None, metadata=ADDED)
    """The mode whose sandbox it runs in. That sandbox enforces the rules on paths, so they need no guessing."""
    leaves_sandbox: bool = field(default=False, metadata=ADDED)
    programs_known: bool = field(default=False, metadata=ADDED)
    """Despite a `doubt`, every program that it starts is named in the line."""
    unknown_paths: tuple[str, ...] = field(default=(), metadata=ADDED)
    """Has "read" or "edit" if it does that to a path that is only known when it runs."""
    protected: tuple[str, ...] = field(default=(), metadata=ADDED)
    """Those of the paths it writes that something would later run, such as the script of a hook."""

    @property
    def only_reads(self) -> bool:
        """It is a command line of plainly read-only programs, such as `cat` and `git log`, that writes no file."""
        return self.command is not None and self.parts == () and not self.doubt and not self.writes


@frozen
class Vouched(Note):
    """An earlier policy's word on a call. It never beats a deny rule or a mode's prohibition."""

    type = "access/vouched"
    call_id: str
    decision: Literal["allow", "ask"]
    reason: str = ""
