"""Reads a journal that is named by its path, and so belongs to no store."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from fc_agent.base.errors import SessionError
from fc_agent.storage.files import ARCHIVE, JOURNAL, open_journal
from fc_agent.storage.journal_format import parse_journal
from fc_core import Record


def journal_at(target: str) -> Path | None:
    """The file that `target` names, itself or as a session's folder."""
    path = Path(target)
    return next((each for each in (path, path / JOURNAL, path / ARCHIVE) if os.path.isfile(each)), None)


def records_in(journal: Path, otherwise: Callable[[Path], Sequence[Record]] | None = None) -> Sequence[Record]:
    """`otherwise` reads a file that is no journal."""
    try:
        with open_journal(journal) if journal.suffix == ".zst" else journal.open("rb") as file:
            data = file.read()
    except OSError as error:
        raise SessionError(f"Cannot read {journal}: {error.strerror}.") from None
    if not data.startswith(b'{"crc":'):
        if otherwise:
            return otherwise(journal)
        raise SessionError(f"{journal} is not a journal. Give a session's id, its folder, or a recording's folder.")
    return parse_journal(data, journal.absolute().parent.name, str(journal)).records
