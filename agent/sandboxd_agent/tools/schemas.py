"""Rewrites tools' JSON Schemas so that every provider takes them and small models follow them."""

import json
from typing import Any, TypeVar

T = TypeVar("T")
Schema = dict[str, Any]

_COMBINERS = ("allOf", "anyOf", "oneOf")
_SAID_IN_WORDS = ("pattern", "minLength", "maxLength", "minItems", "maxItems")
"""Keywords that are moved into the description.

llama.cpp makes a grammar of a schema, and refuses the request over many values of these.
"""
_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
"""Keywords whose value maps names to schemas."""
_INNER_SCHEMAS = ("items", "prefixItems", "additionalProperties", *_COMBINERS)
"""Keywords whose value is a schema or a list of schemas."""


def bare(schema: Schema, root: Schema | None = None) -> Schema:
    """Reduce the schema of one of our own tools to its names, types and descriptions.

    The other rules are checked when the tool is called. `root` is the document that `$ref` points
    into, if `schema` is only a part of it.
    """
    root = root or schema
    schema = _resolved(schema, root)
    if "anyOf" in schema:  # Our tools use it only to say that a value may also be null.
        schema = schema | _resolved(schema["anyOf"][0], root)
    result: Schema = {key: schema[key] for key in ("type", "enum", "description") if key in schema}
    if "properties" in schema:
        result["properties"] = {k: bare(v, root) for k, v in schema["properties"].items()}
        result["required"] = schema.get("required", [])
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            result[key] = bare(schema[key], root)
    return result


def portable(schema: Schema) -> Schema:
    """Loosen the schema of a connection's tool until every provider takes it.

    The connection's server still checks the arguments against the original.
    """
    return dict(_loosened(_as_one_object(schema, schema, set())))


def _resolved(schema: Schema, root: Schema) -> Schema:
    """Return the schema with its `$ref` replaced by what that points to in the document `root`."""
    if not str(schema.get("$ref")).startswith("#/"):
        return schema
    target: Any = root
    for name in schema["$ref"].split("/")[1:]:
        target = target.get(name) if isinstance(target, dict) else None
    rest = {key: value for key, value in schema.items() if key != "$ref"}
    return target | rest if isinstance(target, dict) else rest


def _member(schema: Schema, key: str, kind: type[T]) -> T:
    """Return `schema[key]` if it is a `kind`, or else an empty one, as schemas can be malformed."""
    return schema[key] if isinstance(schema.get(key), kind) else kind()


def _as_one_object(schema: Schema, root: Schema, followed: set[str]) -> Schema:
    """Merge the schema's allOf, anyOf and oneOf into one object that has all of their properties.

    Anthropic and OpenAI want an object at the root, and no choice between schemas there. `followed`
    collects the references that have been resolved, because they may form a circle.
    """
    if (reference := _member(schema, "$ref", str)) not in followed:
        followed.add(reference)
        schema = _resolved(schema, root)
    result = {k: v for k, v in schema.items() if k not in (*_COMBINERS, "enum", "not", "$schema")}
    versions = {name: [each] for name, each in _member(schema, "properties", dict).items()}
    required = [name for name in _member(schema, "required", list) if isinstance(name, str)]
    for combiner in _COMBINERS:
        given = [each for each in _member(schema, combiner, list) if isinstance(each, dict)]
        options = [_as_one_object(each, root, followed) for each in given]
        for option in options:
            for name, each in option["properties"].items():
                if each not in versions.setdefault(name, []):
                    versions[name].append(each)
        needs = [option["required"] for option in options]
        if combiner == "allOf":
            required += [name for names in needs for name in names]
        elif needs:
            required += [name for name in needs[0] if all(name in names for names in needs)]
            choices = "; or ".join(" and ".join(names) or "none of these" for names in needs)
            result["description"] = f"{result.get('description', '')} Give {choices}.".strip()
    properties = {k: v[0] if len(v) == 1 else {"anyOf": v} for k, v in versions.items()}
    required = list(dict.fromkeys(required))
    return result | {"type": "object", "properties": properties, "required": required}


def _loosened(schema: Any) -> Any:
    """Rewrite the keywords that some provider refuses, in this schema and all that it holds."""
    if isinstance(schema, list):
        return [_loosened(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: value for key, value in schema.items() if key not in _SAID_IN_WORDS}
    if rules := [f"{key} {json.dumps(schema[key])}" for key in _SAID_IN_WORDS if key in schema]:
        result["description"] = f"{schema.get('description', '')} ({', '.join(rules)})".strip()
    if result.get("type") == "array":  # OpenAI refuses an array without `items`.
        result.setdefault("items", {})
    for key in result.keys() & _INNER_SCHEMAS:
        result[key] = _loosened(result[key])
    for key in result.keys() & _NAMED_SCHEMAS:
        result[key] = {name: _loosened(each) for name, each in _member(result, key, dict).items()}
    return result
