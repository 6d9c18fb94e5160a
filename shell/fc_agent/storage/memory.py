"""The journal of a session that has no store."""

from fc_core.records import Record


class MemoryJournal:
    directory = None

    def __init__(self) -> None:
        self.records: list[Record] = []

    async def append(self, record: Record, *, sync: bool) -> None:
        self.records.append(record)

    async def sync(self) -> None:
        """There is nothing more durable to reach."""

    async def close(self) -> None:
        self.records = []
