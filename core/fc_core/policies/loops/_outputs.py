"""Reads a command's output: what in it differs by chance, and whether it tells of success.

The patterns are compiled on first use, since a run without commands needs none.
"""

import re

from fc_core.events import ToolFinished

_TAIL_CHARS = 1_000
# How test runners end a report of failure. Searching for each in turn is faster than one pattern for all.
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
_TIMES_AND_IDS = r"""(?x)
    (?=[\da-f])(?:
      \b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b               # A UUID
    | \b0x[\da-f]{8,}                                            # An address
    | (?<![\d.])(?:
        \d{4}[-/]\d\d[-/]\d\d
      | (?<!:)\d\d?(?::\d\d){1,2}(?:[.,]\d+)?(?!\d)              # Not the line and column of a.c:10:11
      | 1\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b                         # Since 1970, in seconds to nanoseconds
      | (?<!\w)(?:\d+[hm]){0,2}\d+(?:\.\d+)?[ ]?(?:[mnuµ]?s|secs?|(?:milli)?seconds?|min|minutes?)\b
    ))
"""
_LABELLED_IDS = r"""(?i)\b(pid|(?:request|trace)[-_ ]?id)["'=: ]{1,4}[\w-]+"""
_PLACES = r"line \d+|(?<=\w)(?::\d+){1,2}(?=:)|===+"
_STATUS = r"(?:No output\. )?Exit code \d+"
_GOOD = r"\b(?:ok|pass|passed|passing|success\w*|succeeded|clean|done|finished|built|unchanged)\b"
_BAD = r"fail|error|traceback|exception|mismatch|wrong|\bnot ok"
_NOTHING_BAD = r"\b(?:0|no) (?:fail|error|issue|problem)|\b(?:fail|error)\w{0,4}[:= ]{1,2}0\b"


def printed(result: ToolFinished) -> str:
    """A command's output, without the line in which `bash` gives the exit code."""
    output, _, last_line = result.output.rpartition("\n")
    return output if re.fullmatch(_STATUS, last_line) else result.output


def without_noise(output: str) -> str:
    """Removes what differs by chance between two reports of failed tests. Elsewhere a changing time may be news."""
    tail = output[-_TAIL_CHARS:]
    may_have_failed = "fail" in tail or "FAIL" in tail or "error" in tail  # Spares most commands the search.
    if may_have_failed and any(re.search(line, "\n" + tail) for line in _CLOSING_LINES):
        for pattern in _NOISE:
            output = re.sub(pattern, "", output)
    return output


def without_times(failure: str) -> str:
    """Removes times, durations and one-off ids. Any other number may be progress, as in "3 failed"."""
    return re.sub(_LABELLED_IDS, r"\1", re.sub(_TIMES_AND_IDS, "", failure))


def looks_well(output: str) -> bool:
    """For a command that exited with 0, which it also does if it prints a wrong value or is piped into `tail`."""
    tail = re.sub(_NOTHING_BAD, "ok ", output[-_TAIL_CHARS:].strip().lower())
    return not tail or bool(re.search(_GOOD, tail) and not re.search(_BAD, tail))


def ends_in_failure(output: str) -> bool:
    """A pipe hides the exit code, but not the last line."""
    last_line = output[-_TAIL_CHARS:].rstrip().rpartition("\n")[2].lower()
    return bool(re.search(_BAD, last_line) and re.search(_BAD, re.sub(_NOTHING_BAD, "", last_line)))


def error_lines(failure: str) -> str:
    """The lines near the end that say what went wrong, or else the last. Line numbers go: any edit moves them."""
    lines = failure[-3 * _TAIL_CHARS :].lower().rstrip().split("\n")
    errors = "\n".join(line for line in lines if re.search(_BAD, line) or "assert" in line or "expected" in line)
    return re.sub(_PLACES, "", without_times(errors or lines[-1]))
