"""Sessions in SQLite or PostgreSQL, which several processes can share. `database.py` has the SQL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import trio

from fc_agent.base.errors import SessionError, missing_extra
from fc_agent.storage.base import Journal, SessionInfo, check_session_id, one_fitting
from fc_agent.storage.files import FileStore
from fc_agent.storage.journal_format import Contents, parse_header, parse_journal, record_line
from fc_core.records import Record

if TYPE_CHECKING:
    from fc_agent.storage.database import Database

T = TypeVar("T")

_threads = trio.lowlevel.RunVar[trio.CapacityLimiter]("threads for SQL")


async def _in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Under a limit of its own, so that no slow tool holds up a journal."""
    from fc_agent.storage.database import CONNECTIONS

    try:
        limiter = _threads.get()
    except LookupError:
        _threads.set(limiter := trio.CapacityLimiter(CONNECTIONS))
    return await trio.to_thread.run_sync(function, *arguments, limiter=limiter)


class SqlJournal:
    directory = None

    def __init__(self, database: "Database", session_id: str, claim: int) -> None:
        self._database, self._session_id, self._claim = database, session_id, claim
        self._has_failed = self._is_closed = False

    async def append(self, record: Record, *, sync: bool) -> None:
        """Each record is a transaction, so all are durable."""
        self._refuse_if_closed()
        append = partial(self._database.append, after_failure=self._has_failed)
        self._has_failed = True
        await _in_thread(append, self._session_id, self._claim, record.seq, record_line(record))
        self._has_failed = False

    async def save_output(self, call_id: str, data: bytes) -> None:
        self._refuse_if_closed()
        await _in_thread(self._database.save_output, self._session_id, self._claim, call_id, data)

    async def sync(self) -> None:
        """`append` has left nothing to do."""

    async def close(self) -> None:
        self._is_closed = True
        with trio.CancelScope(shield=True):
            await _in_thread(self._database.release, self._claim)

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise SessionError(f"This journal is closed. Open the session {self._session_id} again.")


class SqlStore:
    """`SqlStore("sqlite:///sessions.db")` or `SqlStore("postgresql://USER@HOST/DATABASE")`. Needs the extra `sql`.

    It makes its tables when it is first used. A session has one writer, among all the processes that share them.
    """

    def __init__(self, url: str) -> None:
        if not isinstance(url, str):
            raise TypeError(f"SqlStore takes a URL as text, such as 'sqlite:///sessions.db', not {type(url).__name__}.")
        try:
            from fc_agent.storage.database import Database

            self._database = Database(url)
        except ModuleNotFoundError:
            raise missing_extra("sql", "SqlStore") from None

    def __repr__(self) -> str:
        return f"SqlStore({self._database.name!r})"

    async def create(self, info: SessionInfo) -> Journal:
        check_session_id(info.id)
        return SqlJournal(self._database, info.id, await _in_thread(self._database.create, info))

    async def open(self, session_id: str) -> tuple[Journal, SessionInfo, Sequence[Record]]:
        claim = await _in_thread(self._database.claim, check_session_id(session_id))
        journal = SqlJournal(self._database, session_id, claim)
        try:
            contents = await _in_thread(partial(self._load, session_id, lazily=True))
        except BaseException:
            await journal.close()
            raise
        return journal, contents.info, contents.records

    async def read(self, session_id: str) -> tuple[SessionInfo, Sequence[Record]]:
        contents = await _in_thread(self._load, check_session_id(session_id))
        return contents.info, contents.records

    async def delete(self, session_id: str) -> None:
        await _in_thread(self._database.delete, check_session_id(session_id))

    async def load_output(self, session_id: str, call_id: str) -> bytes | None:
        return await _in_thread(self._database.load_output, session_id, call_id)

    def sessions(self, /, **metadata: Any) -> Iterator[SessionInfo]:
        """Those with this metadata, the most recently written first. One that cannot be read has only its id.

        It blocks. From async code, use `Harness.sessions`.
        """
        for session_id, header, _ in self._database.headers(metadata):
            info = SessionInfo(id=session_id)
            with suppress(SessionError):
                info = parse_header(header, session_id, self._database.name)
            yield info

    def complete_id(self, given: str) -> str:
        """The one id that starts or ends with `given`, if `given` is not an id itself."""
        ids = [session_id for session_id, _, _ in self._database.headers()]
        return given if check_session_id(given) in ids else one_fitting(given, ids)

    def revision(self) -> object:
        """Differs once any session has been written to."""
        return self._database.headers()

    def _load(self, session_id: str, *, lazily: bool = False) -> Contents:
        [(_, header, _)] = self._database.headers(session_id=session_id)
        data = b"".join([header, *self._database.lines(session_id)])
        where = f"The session {session_id} in {self._database.name}"
        return parse_journal(data, session_id, where, lazily=lazily, can_be_torn=False)


OwnStore: TypeAlias = FileStore | SqlStore
"""The stores that the command can browse."""


def database_of(store: SqlStore) -> "Database":
    """For the command's summaries."""
    return store._database  # noqa: SLF001
