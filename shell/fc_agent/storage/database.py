"""The tables of a `SqlStore`, and its transactions. All of it blocks, and any thread may call it.

The rows hold the lines of a journal file, checksums included, so one parser reads both and finds the same damage.
"""

import secrets
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, IntegrityError, SQLAlchemyError

from fc_agent.base.errors import SessionError, SettingsError, StorageError
from fc_agent.storage.base import SessionInfo, no_such_session
from fc_agent.storage.claims import AdvisoryClaims, FileClaims
from fc_agent.storage.journal_format import header_line
from fc_core.jsonvalue import JsonObject, canonical, clean_text, digest

SCHEMA = 1
CONNECTIONS = 8

_tables = sa.MetaData()


def _session_key() -> sa.Column[str]:
    return sa.Column("session_id", sa.String(128), primary_key=True)


_schema = sa.Table("fc_agent_schema", _tables, sa.Column("version", sa.Integer, nullable=False))
_sessions = sa.Table(
    "fc_agent_sessions",
    _tables,
    _session_key(),
    sa.Column("header", sa.LargeBinary, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("claim", sa.BigInteger, nullable=False),
)
_records = sa.Table(
    "fc_agent_records",
    _tables,
    _session_key(),
    sa.Column("seq", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("line", sa.LargeBinary, nullable=False),
)
_outputs = sa.Table(
    "fc_agent_outputs",
    _tables,
    _session_key(),
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
# An index of the headers' metadata. It holds a digest of each pair, since a value can be any JSON of any length.
_marks = sa.Table(
    "fc_agent_marks", _tables, _session_key(), sa.Column("mark", sa.String(64), primary_key=True, index=True)
)

_EXAMPLES = "sqlite:///sessions.db or postgresql://USER@HOST/DATABASE"


class Database:
    """It connects when it is first used."""

    def __init__(self, given: str) -> None:
        try:
            url = sa.make_url(given)
        except (ArgumentError, ValueError):
            raise SettingsError(f"The store is not a database URL. Write one like {_EXAMPLES}.") from None
        if "@" in (url.host or ""):  # The rest of a password, which every message about the host would show.
            raise SettingsError("The store's URL has more than one @. Write an @ in a password as %40.")
        self._secrets = [str(each) for each in (url.password, url.query.get("password")) if each]
        self.name = sa.URL.create(
            url.drivername, url.username, None, url.host, url.port, url.database
        ).render_as_string()
        """The URL without its password and its query, which may hold another."""
        options: dict[str, Any] = {"pool_size": CONNECTIONS, "max_overflow": -1, "hide_parameters": True}
        self._claims: FileClaims | AdvisoryClaims
        if url.get_backend_name() == "sqlite":
            if url.database in (None, "", ":memory:") or "uri" in url.query:
                raise SettingsError("A SQLite store is a file, as in sqlite:///sessions.db. For memory, use no store.")
            path = Path(str(url.database)).expanduser().resolve()
            url = url.set(drivername="sqlite", database=str(path))
            self._engine = sa.create_engine(url, connect_args={"timeout": 30}, **options)
            self._claims = FileClaims(path)
        elif url.get_backend_name() in ("postgresql", "postgres"):
            url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
            self._engine = sa.create_engine(url, pool_pre_ping=True, isolation_level="READ COMMITTED", **options)
            self._claims = AdvisoryClaims(self._engine)
        else:
            raise SettingsError(f"The store {self.name} is neither SQLite nor PostgreSQL. Use {_EXAMPLES}.")
        self._is_set_up = False
        weakref.finalize(self, self._engine.dispose)

    # Claiming

    def create(self, info: SessionInfo) -> int:
        """Returns the claim, as `claim` does."""
        with self._new_claim() as claim, self._transaction() as connection:
            row = {"session_id": info.id, "header": header_line(info), "updated": time.time(), "claim": claim}
            try:
                connection.execute(_sessions.insert(), row)
            except IntegrityError:
                raise SessionError(f"The session {info.id} exists already. Resume it, or choose another id.") from None
            for mark in _marks_of(info.metadata):
                connection.execute(_marks.insert(), {"session_id": info.id, "mark": mark})
        return claim

    def claim(self, session_id: str) -> int:
        """Become the session's one writer. From here on, a write under any earlier claim fails."""
        with self._new_claim() as claim, self._transaction() as connection:
            this = _sessions.c.session_id == session_id
            if (last := connection.scalar(sa.select(_sessions.c.claim).where(this))) is None:
                raise no_such_session(session_id)
            take = _sessions.update().where(this, _sessions.c.claim == last).values(claim=claim)
            if self._claims.is_held(last, connection) or not connection.execute(take).rowcount:
                raise SessionError(
                    f"The session {session_id} is in use by another agent. Wait for it to end, or fork the session."
                )
        return claim

    def release(self, claim: int) -> None:
        self._claims.release(claim)

    @contextmanager
    def _new_claim(self) -> Iterator[int]:
        claim = secrets.randbits(63)
        try:
            with self._explained():
                self._set_up()
                self._claims.hold(claim)
            yield claim
        except BaseException:
            self.release(claim)
            raise

    # Writing

    def append(self, session_id: str, claim: int, seq: int, line: bytes, *, after_failure: bool) -> None:
        with self._writing(session_id, claim) as connection:
            if after_failure:  # A commit can succeed and its answer be lost. The caller was told that it failed.
                connection.execute(_records.delete().where(_records.c.session_id == session_id, _records.c.seq >= seq))
            connection.execute(_records.insert(), {"session_id": session_id, "seq": seq, "line": line})

    def save_output(self, session_id: str, claim: int, call_id: str, data: bytes) -> None:
        with self._writing(session_id, claim) as connection:
            connection.execute(_outputs.delete().where(_is_output(session_id, call_id)))
            connection.execute(_outputs.insert(), {"session_id": session_id, "name": _named(call_id), "data": data})

    def delete(self, session_id: str) -> None:
        claim = self.claim(session_id)
        try:
            with self._writing(session_id, claim) as connection:
                for table in (_records, _outputs, _marks, _sessions):
                    connection.execute(table.delete().where(table.c.session_id == session_id))
        finally:
            self.release(claim)

    @contextmanager
    def _writing(self, session_id: str, claim: int) -> Iterator[sa.Connection]:
        """The fence. The update locks the session's row, so nobody takes the claim between the check and the commit."""
        with self._transaction() as connection:
            self._claims.renew()
            mine = _sessions.update().where(_sessions.c.session_id == session_id, _sessions.c.claim == claim)
            if not connection.execute(mine.values(updated=time.time())).rowcount:
                raise SessionError(
                    f"Another writer has taken over the session {session_id}. Close this agent, and resume the session."
                )
            yield connection

    # Reading

    def headers(
        self, metadata: JsonObject | None = None, session_id: str | None = None
    ) -> list[tuple[str, bytes, float]]:
        """Each session's id, its first line and when it was last written, the most recent first."""
        query = sa.select(_sessions.c.session_id, _sessions.c.header, _sessions.c.updated)
        if session_id is not None:
            query = query.where(_sessions.c.session_id == session_id)
        for mark in _marks_of(metadata or {}):
            query = query.where(_sessions.c.session_id.in_(sa.select(_marks.c.session_id).where(_marks.c.mark == mark)))
        with self._transaction() as connection:
            found = [
                (id, header, at) for id, header, at in connection.execute(query.order_by(_sessions.c.updated.desc()))
            ]
        if session_id is not None and not found:
            raise no_such_session(session_id)
        return found

    def lines(self, session_id: str, *, page: int = 2_000, backwards: bool = False) -> Iterator[bytes]:
        """A session's records. Each page is a query, so a reader that stops early has fetched little."""
        seq = _records.c.seq
        every = sa.select(seq, _records.c.line).where(_records.c.session_id == session_id)
        query = every = every.order_by(seq.desc() if backwards else seq).limit(page)
        while True:
            with self._transaction() as connection:
                rows = connection.execute(query).all()
            yield from (row.line for row in rows)
            if len(rows) < page:
                return
            query = every.where(seq < rows[-1].seq if backwards else seq > rows[-1].seq)

    def load_output(self, session_id: str, call_id: str) -> bytes | None:
        with self._transaction() as connection:
            data: bytes | None = connection.scalar(sa.select(_outputs.c.data).where(_is_output(session_id, call_id)))
        return data

    # Connecting

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._explained():
            self._set_up()
            with self._engine.begin() as connection:
                yield connection

    def _set_up(self) -> None:
        if self._is_set_up:
            return
        with self._claims.setting_up(self._engine) as connection:
            has_schema = sa.inspect(connection).has_table(_schema.name)
            version = connection.scalar(sa.select(_schema.c.version)) if has_schema else None
            if version is None:
                _tables.create_all(connection)
                connection.execute(_schema.insert(), {"version": SCHEMA})
            elif version != SCHEMA:
                raise SessionError(
                    f"The store {self.name} has schema version {version}, and this fc-agent reads up to {SCHEMA}. "
                    "Upgrade fc-agent to open it."
                )
        self._is_set_up = True

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            why = str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")
            for secret in self._secrets:
                why = why.replace(secret, "***")
            raise StorageError(f"Cannot use the store {self.name}: {why}. Mend the database or its URL.") from None


def _marks_of(metadata: JsonObject) -> list[str]:
    return [digest(canonical([key, value])) for key, value in metadata.items()]


def _named(call_id: str) -> str:
    """A model chose the id, so it may be of any length and hold any character."""
    return digest(clean_text(call_id).encode())


def _is_output(session_id: str, call_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(_outputs.c.session_id == session_id, _outputs.c.name == _named(call_id))
