"""A claim check: a large payload goes to a file in the shared folder, and Temporal keeps only its digest."""

import asyncio
import os
import re
import tempfile
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from fc_agent.base.atomic import make_private_directory
from fc_agent.base.errors import StorageError
from fc_agent.storage.files import sync_directory

MAX_INLINE_BYTES = 4096
_ENCODING = b"fc-agent/claim-check"


class ClaimCheck(PayloadCodec):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            await asyncio.to_thread(self._check_in, each) if each.ByteSize() > MAX_INLINE_BYTES else each
            for each in payloads
        ]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            await asyncio.to_thread(self._claim, each) if each.metadata.get("encoding") == _ENCODING else each
            for each in payloads
        ]

    def _check_in(self, payload: Payload) -> Payload:
        data = payload.SerializeToString(deterministic=True)
        name = sha256(data).hexdigest()
        try:
            os.utime(self._folder / name)  # Its age is that of its last use, so that old files can be deleted.
        except FileNotFoundError:
            make_private_directory(self._folder)
            with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".partial", delete=False) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, self._folder / name)
            sync_directory(self._folder)
        return Payload(metadata={"encoding": _ENCODING}, data=name.encode())

    def _claim(self, check: Payload) -> Payload:
        name = check.data.decode(errors="replace")
        path = self._folder / name
        if not re.fullmatch(r"[0-9a-f]{64}", name) or not path.is_file():
            raise StorageError(f"The payload {path} is missing. Give every worker and client the same FC_AGENT_HOME.")
        if sha256(data := path.read_bytes()).hexdigest() != name:
            raise StorageError(f"The payload {path} is damaged. Restore it from a backup.")
        return Payload.FromString(data)
