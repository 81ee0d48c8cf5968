"""The columns that a chat template reads: the JSON schemas of each row's tools, and its own template options."""

import logging
from collections.abc import Iterator
from typing import Any

from trl_multiadv.data.files import parse_nested
from trl_multiadv.data.table import Table
from trl_multiadv.rewards.columns import without_nulls

logger = logging.getLogger(__name__)

TOOLS_COLUMN = "tools"
TEMPLATE_COLUMN = "chat_template_kwargs"
Tools = list[dict[str, Any]]
_BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def tools_of(cell: object) -> Tools | None:
    """The schemas in a cell, for a chat template: none for an empty cell, and None if it holds something else."""
    if cell is None or (isinstance(cell, str) and cell.strip() in ("", "null")):
        return []
    given = _decoded(cell)
    tools = [_decoded(tool) for tool in given] if isinstance(given, list) else [given]
    return list(map(_standard, tools)) if all(map(_is_schema, tools)) else None


def template_options_of(cell: object) -> dict[str, Any]:
    if cell is None or (isinstance(cell, str) and cell.strip() in ("", "null")):
        return {}
    if not isinstance(options := _decoded(cell), dict):
        raise ValueError(f"{TEMPLATE_COLUMN} must be a mapping such as {{enable_thinking: false}}, not {cell!r:.60}.")
    return options


def check_tools(table: Table) -> None:
    """Warn of cells that hold no schemas. The column may be for a reward alone, so none is refused."""
    if TOOLS_COLUMN not in table.columns:
        return
    tools = [tools_of(cell) for cell in table.values(TOOLS_COLUMN)]
    if unread := tools.count(None):
        notice = "%s: 'tools' is not a list of JSON schemas, so the prompt offers no tools (%d rows)."
        logger.warning(notice, table.where(tools.index(None)), unread)


def _is_schema(tool: object) -> bool:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    return isinstance(function, dict) and bool(function.get("name"))


def _standard(tool: dict[str, Any]) -> dict[str, Any]:
    """BFCL has a bare function with Python's names for types, which not every chat template can write."""
    parameters = tool.get("parameters")
    is_bfcl = isinstance(parameters, dict) and parameters.get("type") == "dict"
    return {"type": "function", "function": {**tool, "parameters": _json_types(parameters)}} if is_bfcl else tool


def _json_types(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    changed = dict(schema)
    if isinstance(kind := schema.get("type"), str):
        changed["type"] = _BFCL_TYPES.get(kind, kind)
    if "items" in schema:
        changed["items"] = _json_types(schema["items"])
    if isinstance(properties := schema.get("properties"), dict):
        changed["properties"] = {name: _json_types(each) for name, each in properties.items()}
    return changed


def _decoded(value: object) -> Any:
    if isinstance(value, str):
        return parse_nested(value)
    # Arrow gives each object the keys of all the others, as None. A schema's own null is a default or a constant.
    return without_nulls(value) if set(_null_keys(value)) - {"default", "const"} else value


def _null_keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (key for key, item in value.items() if item is None)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _null_keys(item)
