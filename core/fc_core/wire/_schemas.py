"""For models that refuse a tool whose schema has a keyword that JSON Schema does not define."""

from collections.abc import Mapping
from typing import Any

_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_HOLD_VALUES = {
    *("$schema", "$id", "$ref", "$anchor", "$dynamicRef", "$dynamicAnchor", "$comment"),
    *("type", "enum", "const", "format", "pattern", "required", "dependentRequired", "dependencies", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "minContains", "maxContains", "minProperties", "maxProperties"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("contentEncoding", "contentMediaType"),
}


def standard(schema: Any) -> Any:
    """`schema`, or a list of them, without unknown keywords. A validator ignores those, so the same values fit."""
    if isinstance(schema, list | tuple):
        return [standard(each) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, Mapping):
            kept[keyword] = {name: standard(each) for name, each in value.items()}
        elif keyword in _HOLD_SCHEMAS:
            kept[keyword] = standard(value)
        elif keyword in _HOLD_VALUES:
            kept[keyword] = value
    return kept
