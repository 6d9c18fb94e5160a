"""The prompt, from the command line and from stdin."""

import errno
import os
import select

from fc_agent.base.errors import SettingsError
from fc_agent.base.text import decode_text, is_binary
from fc_agent.views.printing import print_error

MAX_BYTES = 10_000_000
_PATIENCE_S = 1.5
"""The wait for the first byte of context. CI systems and editors often leave stdin open with nothing to say."""


def read_prompt(given: str) -> str:
    if given in ("", "-"):
        if os.isatty(0) and not given:
            raise SettingsError('Give a prompt, as in: fc-agent run "Fix the failing test"')
        prompt = _read_all()
    elif context := _piped_context():
        prompt = f"<stdin>\n{context.rstrip()}\n</stdin>\n\n{given}"
    else:
        prompt = given
    if not prompt.strip():
        raise SettingsError('The prompt is empty. Give one, as in: fc-agent run "Fix the failing test"')
    return prompt


def _piped_context() -> str:
    if os.isatty(0):
        return ""
    if not _is_readable(_PATIENCE_S):
        print_error("stdin is open but silent, so it is ignored. For a slow command's output, use < FILE.")
        return ""
    return _read_all().strip("\n")


def _is_readable(within_s: float) -> bool:
    try:
        return bool(select.select([0], [], [], within_s)[0])
    except OSError:
        return True  # Closed, which reading will find.


def _read_all() -> str:
    data, has_told = bytearray(), os.isatty(0)
    while len(data) <= MAX_BYTES:
        if not _is_readable(5):
            if not has_told:
                print_error("waiting for stdin to end.")
            has_told = True
            continue
        try:
            chunk = os.read(0, 2**16)
        except BlockingIOError:
            continue
        except OSError as error:
            if data or error.errno not in (errno.EBADF, errno.EIO):  # These two mean that there is no input.
                raise SettingsError(f"stdin cannot be read: {error.strerror}. Name a file in the prompt.") from None
            chunk = b""
        if not chunk:
            if is_binary(bytes(data)):
                raise SettingsError("stdin holds binary data. Pipe in text, or name the file in the prompt.")
            return decode_text(bytes(data))
        data += chunk
    raise SettingsError(f"stdin holds more than {MAX_BYTES:,} bytes. Save it to a file and name that in the prompt.")
