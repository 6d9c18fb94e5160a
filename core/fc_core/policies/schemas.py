"""Walking and rewriting JSON Schemas."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fc_core.jsonvalue import JsonObject


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every object in a JSON value. A `$ref` can make a schema of any of them."""
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(each)


def with_refs(schema: Any, change: Callable[[str], JsonObject]) -> Any:
    """A copy of a JSON Schema in which each `$ref` is replaced by what `change` makes of its target."""
    if isinstance(schema, list | tuple):
        return [with_refs(each, change) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy = {key: with_refs(each, change) for key, each in schema.items()}
    return {**change(copy.pop("$ref")), **copy} if isinstance(copy.get("$ref"), str) else copy
