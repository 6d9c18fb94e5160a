"""Two runs of the same failing tests never print quite the same. This removes what differs by chance.

It does so only for the report of a finished run. Anywhere else, a changing time may be the news that a poll is for.
"""

import re

_TAIL_CHARS = 1_000
# Each is found by its first characters, which is faster than one pattern for all.
_CLOSING_LINES = (
    r" (?<=\d )(?:failed|errors?)\b.* in \d+\.\d+s",  # pytest
    r"\nFAILED \(",  # unittest
    r"\ntest result: FAILED",  # cargo
    r"\nFAIL\t",  # go
    r"\n *Tests:? +\d+ failed",  # jest, vitest
    r"\n +\d+ failing\n",  # mocha
    r"\n. fail [1-9]",  # node
)
_NOISE = (
    r"\d(?<!\w\d)\d*(?:\.\d+ ?m?s| ?ms)\b",  # 0.12s, 3 ms
    r"duration_ms:? [\d.]+",
    r"\(\d+:\d\d:\d\d\)",
    r"Start at +[\d:]+",
    r" at 0x[0-9a-f]+>",  # Python's address of an object
    r"/pytest-\d+/",  # A temporary folder
    r"' \(\d+\) panicked",  # Rust's id of a thread
    r"===+",  # A rule, which is shorter around a longer time
)


def without_noise(output: str) -> str:
    tail = output[-_TAIL_CHARS:]
    may_have_failed = "fail" in tail or "FAIL" in tail or "error" in tail  # Spares most commands the search.
    if may_have_failed and any(re.search(line, "\n" + tail) for line in _CLOSING_LINES):
        for pattern in _NOISE:
            output = re.sub(pattern, "", output)
    return output
