"""Read the rollouts of verifiers, which prime-rl also writes, in both of their forms.

The older has a rollout a line, with `prompt`, `completion`, the total `reward`, and `metrics` that do not say which of
them were rewards. The newer has an episode a line, whose `traces` each hold a tree of messages and weighted `rewards`.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .parts import SEVERAL_TURNS, Part, Reader
from .rows import Row, read_rows

_MARKS_OF_RESULTS = ("is_completed", "total_ms", "average_reward")  # From the latest release to the earliest.
# A task's own fields go to the rewards. These only set up its sandbox, or are in the messages already.
_SETUP = ("prompt", "system_prompt", "image", "workdir", "network_allow", "network_block", "artifacts", "timeout")
_FAILED = "rollouts that failed"


def is_results(row: Row) -> bool:
    return row.keys() >= {"prompt", "reward"} and any(name in row for name in _MARKS_OF_RESULTS)


def is_traces(row: Row) -> bool:
    return "task" in row and isinstance(row.get("traces", row.get("nodes")), list)


def read_results(paths: Sequence[Path]) -> Reader:
    left_out = Counter[str]()
    parts = _parts(paths, partial(_result, left_out))
    return Reader(paths, parts, lambda names: [name for name in names if name == "reward"], True, left_out=left_out)


def read_traces(paths: Sequence[Path]) -> Reader:
    left_out, rewards = Counter[str](), set[str]()
    parts = _parts(paths, partial(_episode, left_out, rewards))
    return Reader(paths, parts, lambda names: [name for name in names if name in rewards], left_out=left_out)


def _parts(paths: Sequence[Path], read: Callable[[str, str, Row], Iterator[Part]]) -> Iterator[Part]:
    for path in paths:
        for place, row in read_rows(path):
            try:
                yield from read(place, str(path), row)
            except (AttributeError, LookupError, TypeError, json.JSONDecodeError) as error:
                problem = f"{type(error).__name__}: {error}"
                raise ValueError(f"{place} is not a rollout as verifiers writes it ({problem}).") from error


def _result(left_out: Counter[str], place: str, batch: str, row: Row) -> Iterator[Part]:
    prompt, completion = row.pop("prompt"), row.pop("completion")
    if row.get("error") or completion in (None, []):
        left_out[_FAILED] += 1
        return
    row.pop("trajectory", None)
    group = row.get("group_id") or repr((row.get("env_name"), row.get("example_id"), prompt))
    scores = {name: [cell] for name, cell in {**(row.get("metrics") or {}), **row}.items()}
    columns = row | _tools(row.pop("tool_defs", None) or row.pop("oai_tools", None))
    cut = [row.get("is_truncated")]
    yield Part(place, batch, group, 1, scores, _messages(prompt), [_messages(completion)], cut, columns)


def _episode(left_out: Counter[str], rewards: set[str], place: str, batch: str, row: Row) -> Iterator[Part]:
    traces = row.get("traces", [row])  # Some releases write a bare trace.
    left_out[_FAILED] += not traces
    for trace in traces:
        agent = trace.get("agent") or {}
        if not trace.get("ok", not trace.get("errors")):
            left_out[_FAILED] += 1
        elif not agent.get("trainable", True):
            left_out["rollouts of agents that were not being trained"] += 1
        else:
            group = (row.get("group") or {}).get("id") or row.get("group_id") or repr((row.get("env"), row["task"]))
            part = _trace(place, batch, (group, agent.get("name")), trace)
            rewards.update(trace.get("rewards") or ())
            yield part


def _trace(place: str, batch: str, group: tuple[str, str | None], trace: Row) -> Part:
    # A reward is null if it did not run, and in some releases a bare number, with its weight applied.
    given = {
        name: each if isinstance(each, dict) else {"score": each} for name, each in (trace.get("rewards") or {}).items()
    }
    weights = {name: each.get("weight", 1.0) for name, each in given.items() if each["score"] is not None}
    total = sum(weight * given[name]["score"] for name, weight in weights.items()) if weights else None
    cells = {**(trace.get("metrics") or {}), "reward": total} | {name: each["score"] for name, each in given.items()}
    part = Part(place, batch, group, 1, {name: [cell] for name, cell in cells.items()}, weights=weights)

    nodes = trace["nodes"]
    sampled = [node for node in nodes if node.get("sampled")]
    if len(sampled) > 1:
        return part._replace(unfit=SEVERAL_TURNS)
    if trace.get("response_rewrites"):
        return part._replace(unfit="the environment rewrote the reply, so the text is not the model's own.")
    if not sampled:
        return part._replace(unfit="the model wrote no message in this rollout.")
    (reply,) = path = list(sampled)
    while path[-1].get("parent") is not None and len(path) <= len(nodes):
        path.append(nodes[path[-1]["parent"]])
    *prompt, completion = [_message(node["message"]) for node in reversed(path)]
    reasons = [each["finish_reason"] for each in (reply, *trace.get("calls", ())) if each.get("finish_reason")]
    task = trace["task"].get("data", trace["task"])
    columns = {name: cell for name, cell in task.items() if name not in _SETUP} | _tools(trace.get("tools"))
    cut = [reasons[-1] == "length" if reasons else None]
    return part._replace(prompt=prompt, completions=[completion], truncated=cut, columns=columns)


def _tools(tools: list[Row] | None) -> Row:
    """As a `tools` column, in the form that chat templates take."""
    if not tools:
        return {}
    own = ("name", "description", "parameters")
    functions = [tool.get("function", tool) for tool in tools]
    return {"tools": [{"type": "function", "function": {k: each[k] for k in own if k in each}} for each in functions]}


def _messages(cell: object) -> object:
    return list(map(_message, cell)) if isinstance(cell, list) else cell


def _message(message: Row) -> Row:
    kept = {name: cell for name, cell in message.items() if cell and name not in ("provider_state", "thinking_blocks")}
    return (
        {"content": ""} | kept | ({"tool_calls": list(map(_call, kept["tool_calls"]))} if "tool_calls" in kept else {})
    )


def _call(call: Row | str) -> Row:
    """A call, and its arguments, may each be JSON within a string."""
    decoded = json.loads(call) if isinstance(call, str) else call
    function = decoded.get("function", decoded)
    arguments = function["arguments"]
    with suppress(TypeError, ValueError):  # A model may write anything there.
        arguments = json.loads(arguments)
    return {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
