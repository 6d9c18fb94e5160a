"""Tagged values, and the three open families that policies add to.

The machine carries a policy's requests, their replies and its notes without knowing them. Subclass one of the
families with `attrs.frozen`, and the journal can store it.
"""

import builtins
from collections.abc import Mapping
from typing import ClassVar

from attrs import field, frozen

from fc_core.jsonvalue import JsonObject

TAGS: dict[str, type["Tagged"]] = {}

WORDING: Mapping[str, str] = {"replay": "wording"}
"""As a field's `metadata`: it holds prose, or a size that follows from prose. Replay only notes that it differs."""
ADDED: Mapping[str, str] = {"replay": "added"}
"""As a field's `metadata`: it is newer than some journals. Replay compares it only where the journal has it."""


class Tagged:
    """A value that is serialised with its `type`. The default is the class's dotted name."""

    __slots__ = ()
    type: ClassVar[str]

    @classmethod
    def __attrs_init_subclass__(cls: builtins.type["Tagged"]) -> None:
        if "type" not in vars(cls):
            cls.type = f"{cls.__module__}.{cls.__qualname__}"
        known = TAGS.get(cls.type, cls)
        if known.__qualname__ != cls.__qualname__:
            raise TypeError(f"{cls.__qualname__} needs another type: {known.__qualname__} already has {cls.type!r}")
        TAGS[cls.type] = cls


class Request(Tagged):
    """Something that a policy asks the host to do."""

    __slots__ = ()
    read_only: ClassVar[bool] = False
    """Performing it changes and costs nothing, so the journal need not be synced first."""


class Reply(Tagged):
    """What came of an effect."""

    __slots__ = ()


class Note(Tagged):
    """An event of a policy's own. It changes nothing but the state of the policies that fold it."""

    __slots__ = ()

    def for_people(self) -> "Wording":
        """How every host words this note: live, and in a trace."""
        return Wording(self.type)


@frozen
class Wording:
    label: str
    """A word or two, which name its line in a trace."""
    notice: str = ""
    """Told to a person who is watching. Empty if it is not worth telling."""
    facts: Mapping[str, str | int] = field(factory=dict)
    """Figures and keywords. A trace exports these even without content, so they quote no one."""
    detail: str = ""
    is_warning: bool = False


@frozen
class Unknown(Request, Reply, Note):
    """A journalled payload whose class is not loaded. It is written back as it was read."""

    type = "unknown"
    data: JsonObject

    def for_people(self) -> Wording:
        return Wording(str(self.data.get("type", self.type)))
