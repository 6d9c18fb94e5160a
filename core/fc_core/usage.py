"""Token counts."""

from attrs import frozen


@frozen
class Usage:
    """`input` includes cache reads and writes; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
        )

    def __bool__(self) -> bool:
        return bool(self.input or self.output or self.cache_read or self.cache_write or self.reasoning)

    def since(self, earlier: "Usage") -> "Usage":
        """What a running total gained. A stale total gains nothing."""
        return Usage(
            max(self.input - earlier.input, 0),
            max(self.output - earlier.output, 0),
            max(self.cache_read - earlier.cache_read, 0),
            max(self.cache_write - earlier.cache_write, 0),
            max(self.reasoning - earlier.reasoning, 0),
        )


NO_USAGE = Usage()
