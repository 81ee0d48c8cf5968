"""Build each row's prompt from its columns, the template and the system prompt."""

import logging
import re
from dataclasses import replace
from typing import Any, TypeGuard

from trl_multiadv.data.arguments import DataArguments
from trl_multiadv.data.files import parse_nested
from trl_multiadv.data.messages import Message, in_standard_form, role_of
from trl_multiadv.data.table import Table, as_written

logger = logging.getLogger(__name__)

Prompt = str | list[Message]

# Only a name in braces is a field, so JSON needs no escaping; {{name}} gives a literal {name}. Were \boxed{answer} a
# field, that instruction would give the answer away.
_FIELD = re.compile(r"\{\{([\w.]*)\}\}|(?<!\\boxed)(?<!\\text)\{([^\W\d][\w.]*)\}")
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def prompt_columns(arguments: DataArguments) -> dict[str, str]:
    """The columns that prompts are made of, each with the recipe key that names it."""
    system = {arguments.system_column: "system_column"} if arguments.system_column else {}
    if arguments.prompt_template is None:
        return {arguments.prompt_column: "prompt_column", **system}
    fields = [name for _, name in _FIELD.findall(arguments.prompt_template) if name]
    if not fields:
        raise ValueError(f"prompt_template must name a column, as in '{{{arguments.prompt_column}}}'.")
    return dict.fromkeys(fields, "prompt_template (write {{name}} for a literal {name})") | system


def with_prompts(table: Table, arguments: DataArguments) -> Table:
    columns = {name: table.values(name) for name in prompt_columns(arguments)}
    prompts, written, answered = [], [], []
    for index in range(len(table)):
        row = {name: values[index] for name, values in columns.items()}
        try:
            messages = _conversation(row, arguments)
            begun = arguments.continue_final_message and messages[-1]["role"] == "assistant"
            question = messages if begun else _without_answer(messages)
            standard = in_standard_form(question)
            is_standard = standard == question
            prompts.append(_prompt(standard, row, arguments))
            written.append(prompts[-1] if is_standard else _prompt(question, row, arguments))
        except ValueError as error:
            raise ValueError(f"{table.where(index)}: {error}") from None
        if len(question) < len(messages):
            answered.append(index)
    if answered:
        notice = "%s: the conversation ends with its answer, so the prompt stops at the last user message (%d rows)."
        logger.warning(notice, table.where(answered[0]), len(answered))
    return replace(table.with_column("prompt", prompts), written=written)


def _conversation(row: dict[str, Any], arguments: DataArguments) -> list[Message]:
    asked = [name for name in row if name != arguments.system_column]
    if all(_is_empty(row[name]) for name in asked):
        raise ValueError(f"the prompt is empty (column {', '.join(map(repr, asked))}). Fill it in or remove the row.")
    cell = row.get(arguments.prompt_column)
    return as_messages(cell) or [{"role": "user", "content": cell}]


def _without_answer(messages: list[Message]) -> list[Message]:
    """A conversation that the assistant closes, up to its last user message. One that ends in a tool's result stays."""
    roles = list(map(role_of, messages))
    if next((role for role in reversed(roles) if role != "system"), None) != "assistant":
        return messages
    end = max((index + 1 for index, role in enumerate(roles) if role == "user"), default=None)
    question = messages[: end or roles.index("assistant")]
    if not question or _is_empty(question[-1]["content"]):
        raise ValueError("the conversation has an answer but no question before it. Fill it in or remove the row.")
    return question


def _prompt(messages: list[Message], row: dict[str, Any], arguments: DataArguments) -> Prompt:
    if arguments.prompt_template is not None:
        last = next((message for message in reversed(messages) if message["role"] == "user"), messages[-1])
        cells = {**row, arguments.prompt_column: last["content"]}
        texts = {name: "" if cell is None else as_written(cell) for name, cell in cells.items()}
        last["content"] = _FIELD.sub(
            lambda field: texts[field[2]] if field[2] else f"{{{field[1]}}}", arguments.prompt_template
        )
    elif isinstance(messages[-1]["content"], int | float):
        messages[-1]["content"] = as_written(messages[-1]["content"])
    own_system = row[arguments.system_column] if arguments.system_column else None
    system = arguments.system_prompt if _is_empty(own_system) else as_written(own_system)
    if system and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    if _HALF_CHARACTER.search(as_written(messages)):  # A tokenizer fails on it, perhaps hours into the run.
        raise ValueError("the prompt has half of a character (a lone surrogate), as when text is cut inside an emoji.")
    if arguments.prompt_format == "chat":
        return messages
    return "\n\n".join(as_written(message["content"]) for message in messages)


def as_messages(cell: Any) -> list[Message] | None:
    """A copy of the chat messages in a cell, or None if it holds text."""
    if isinstance(cell, str):
        nested = parse_nested(cell)
        first = nested[0] if _has_turns(nested) else nested
        return as_messages(nested) if isinstance(first, list) and first and all(map(_message, first)) else None
    if not isinstance(cell, list | dict):
        return None
    if _has_turns(cell):
        if len(cell) > 1:
            raise ValueError(
                f"the prompt is a list of {len(cell)} turns, and only a question of one turn can be asked."
            )
        cell = cell[0]
    messages = [_message(item) for item in (cell if isinstance(cell, list) else [cell])]
    if not all(messages):
        raise ValueError(f"a prompt must be text, or a list of messages with 'role' and 'content', not {cell!r:.80}.")
    if all(_is_empty(message["content"]) for message in messages if message["role"] != "system"):
        raise ValueError("the prompt's messages are empty. Fill them in or remove the row.")
    return messages


def _has_turns(cell: object) -> TypeGuard[list[list[object]]]:
    """BFCL has a list of messages for each turn."""
    return isinstance(cell, list) and bool(cell) and all(isinstance(turn, list) for turn in cell)


def _message(item: Any) -> Message:
    """The item as a chat message; empty if it is none."""
    if not isinstance(item, dict):
        return {}
    if isinstance(item.get("from"), str) and "value" in item:
        item = {"role": _SHAREGPT_ROLES.get(item["from"], item["from"]), "content": item["value"]}
    # Parquet gives every message the keys of all others, and chat templates test whether a key is present.
    message = {key: value for key, value in item.items() if value is not None}
    if not isinstance(message.get("role"), str) or not message.keys() & {"content", "tool_calls", "function_call"}:
        return {}
    # Some templates drop, without a word, a message whose role they do not know.
    tidy = message["role"].strip().lower()
    message["role"] = tidy if tidy in ("system", "user", "assistant", "tool") else message["role"]
    return {"role": message["role"], "content": "", **message}


def _is_empty(cell: Any) -> bool:
    return cell is None or cell == [] or (isinstance(cell, str) and not cell.strip())
