"""Prompts and completions, plain or as messages, as text that can be shown and compared."""

import json
import re
from collections.abc import Mapping

# The short answers that a longer text may hold. Every repeat is bounded, so that matching takes linear time.
_ANSWER = re.compile(
    r'(?P<key>"[^"\\\n]{1,40}") ?:\s{0,4}(?P<value>"[^"\\\n]{0,60}"|true|false|null|-?\d[\d.]{0,20})'
    r"|<(?P<tag>\w{1,20})>\s{0,4}[^<\n]{1,60}\s{0,4}</(?P=tag)>"
    r"|\\boxed\{[^{}\n]{1,60}\}"
    r"|^\w[\w ]{0,20}: [^\n{\"<\\]{1,40}$",
    re.MULTILINE,
)


def transcript(messages: object) -> str:
    """Plain text as it is. Of messages, all that they hold; several turns each get their role in front."""
    if not isinstance(messages, list):
        return "" if messages is None else str(messages)
    turns = [each if isinstance(each, Mapping) else {"content": each} for each in messages]
    if len(turns) == 1:
        return _turn(turns[0])
    return "\n".join(f"[{turn.get('role')}] {_turn(turn)}" for turn in turns)


def output(completion: object) -> str:
    """What the model itself wrote, for comparing completions. A tool's results are not its output."""
    if isinstance(completion, list):
        turns = [each for each in completion if not (isinstance(each, Mapping) and each.get("role") == "tool")]
        return "\n".join(transcript([turn]) for turn in turns).strip()
    return transcript(completion).strip()


def answers(text: str) -> list[str]:
    """The distinct JSON fields, short tags, boxed answers and `Label: value` lines of a text."""
    found = (f"{match['key']}: {match['value']}" if match["key"] else match[0] for match in _ANSWER.finditer(text))
    return list(dict.fromkeys(found))


def _turn(message: Mapping) -> str:
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(
            part.get("text") or f"({part.get('type')})" if isinstance(part, Mapping) else str(part) for part in content
        )
    parts = [] if content in (None, "") else [str(content)]
    if reasoning := message.get("reasoning_content") or message.get("thinking"):
        parts.insert(0, f"<think>{reasoning}</think>")
    for call in message.get("tool_calls") or ():
        function = call.get("function") or call
        arguments = function.get("arguments")
        written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
        parts.append(f"→ {function.get('name')}({written})")
    return "\n".join(parts)
