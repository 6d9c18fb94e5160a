"""Counts and sums of money, as every message spells them."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def cost_phrase(usd: float | None) -> str:
    if usd is None:
        return "cost unknown"
    return "under $0.0001" if 0 < usd < 0.0001 else f"${usd:,.{2 if usd >= 1 else 4}f}"
