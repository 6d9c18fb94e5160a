"""Rewriting JSON Schemas."""

from collections.abc import Callable, Mapping
from typing import Any

from fc_core.jsonvalue import JsonObject


def with_refs(schema: Any, change: Callable[[str], JsonObject]) -> Any:
    """A copy of a JSON Schema in which each `$ref` is replaced by what `change` makes of its target."""
    if isinstance(schema, list | tuple):
        return [with_refs(each, change) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy = {key: with_refs(each, change) for key, each in schema.items()}
    return {**change(copy.pop("$ref")), **copy} if isinstance(copy.get("$ref"), str) else copy
