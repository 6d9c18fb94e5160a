"""What a call would touch. Only the host can tell, because paths are judged after resolving links."""

from typing import Literal

from attrs import frozen

from fc_core.payloads import Note, Reply, Request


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


@frozen
class Vouched(Note):
    """An earlier policy's word on a call. It never beats a deny rule or a mode's prohibition."""

    type = "access/vouched"
    call_id: str
    decision: Literal["allow", "ask"]
    reason: str = ""
