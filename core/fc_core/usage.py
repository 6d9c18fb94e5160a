"""Token counts, and what they cost."""

from typing import Any

from attrs import Attribute, asdict, frozen


@frozen
class Usage:
    """`input` includes cache reads and writes; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    fees_usd: float = 0.0
    """What the provider charges beside tokens, as for searching the web."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
            round(self.fees_usd + other.fees_usd, 10),
        )

    def __bool__(self) -> bool:
        return bool(self.input or self.output or self.cache_read or self.cache_write or self.reasoning or self.fees_usd)

    def since(self, earlier: "Usage") -> "Usage":
        """What a running total gained. A stale total gains nothing."""
        return Usage(
            max(self.input - earlier.input, 0),
            max(self.output - earlier.output, 0),
            max(self.cache_read - earlier.cache_read, 0),
            max(self.cache_write - earlier.cache_write, 0),
            max(self.reasoning - earlier.reasoning, 0),
            round(max(self.fees_usd - earlier.fees_usd, 0.0), 10),
        )

    def as_json(self) -> dict[str, float]:
        return asdict(self, filter=unless_no_fees)


def unless_no_fees(attribute: "Attribute[Any]", value: object) -> bool:
    """A filter for `asdict`: a usage always shows its counts, but its fees only if there are any."""
    return attribute.name != "fees_usd" or bool(value)


NO_USAGE = Usage()


@frozen
class Price:
    """US dollars for a million tokens. Cache reads and writes cost as much as other input unless given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    long_context: "Price | None" = None
    """Holds instead, for all its tokens, when a request has more input than that price's `above`."""
    above: int = 0

    def of(self, usage: Usage, *, long_cache: bool = False) -> float:
        """The cost of one response. With `long_cache`, its cache writes last an hour."""
        if self.long_context is not None and usage.input > self.long_context.above:
            return self.long_context.of(usage, long_cache=long_cache)
        uncached = max(usage.input - usage.cache_read - usage.cache_write, 0)
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        if long_cache and self.cache_write_1h is not None:
            write = self.cache_write_1h
        return (
            uncached * self.input + usage.cache_read * read + usage.cache_write * write + usage.output * self.output
        ) / 1e6 + usage.fees_usd
