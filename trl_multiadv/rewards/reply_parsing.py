"""Run transformers' response parser on a turn, in the worker process.

The parser's message cannot tell reasoning or a call that was cut off from a finished one, so its events are read.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from transformers.utils.chat_parsing import ResponseParser

from .reply import REASONING_FIELDS, Parsed, ResponseTemplate
from .text import Message, after_thinking, call_block

_JSON_CALL = re.compile(r"<tool_call>\s*+[\[{]")
_UNTYPED_FORMATS = ("xml-inline", "kv-lines")
_END = "\0"  # The parser holds back a closing tag until it sees what follows.


@dataclass
class _Region:
    field: str
    text: str = ""
    closed: bool = False
    calls: Sequence[Message] = ()


def parse(
    template: ResponseTemplate, prefix: str | None, written: str, stop: str, tools: list[Mapping[str, object]]
) -> Parsed | None:
    """None if there is nothing to rewrite. Without `prefix`, reasoning is in `<think>` already, and only calls are."""
    fields, text = template["fields"], written
    if prefix is None:
        fields = {name: field for name, field in fields.items() if name not in REASONING_FIELDS}
        text = after_thinking(written)
        # A prompt may ask any model for JSON in <tool_call> blocks, which another family's parser would misread.
        if "tool_calls" not in fields or _JSON_CALL.search(text):
            return None
    regions = _regions(ResponseParser({**template, "fields": fields}, prefix or "", tools=tools), text, stop)
    has_calls = any(region.calls for region in regions)
    if not (has_calls if prefix is None else regions):
        return None
    untyped = has_calls and fields["tool_calls"].get("content") in _UNTYPED_FORMATS
    return Parsed(written.removesuffix(text) + "".join(_rewritten(regions)), untyped)


def _regions(parser: ResponseParser, text: str, stop: str) -> list[_Region]:
    begun = [event for event in parser.initial_events if event["type"] != "region_chunk"][-1:]
    regions = [_Region(event["field"]) for event in begun if event["type"] == "region_open"]
    for event in parser.feed(text + stop + _END):
        if event["type"] == "region_open":
            regions.append(_Region(event["field"]))
        elif event["type"] == "region_chunk":
            regions[-1].text += event["text"]
        else:
            regions[-1].closed, value = True, event["value"]
            if event["field"] == "tool_calls":
                regions[-1].calls = value if isinstance(value, list) else [value]
    if regions:
        regions[-1].text = regions[-1].text.removesuffix(_END).removesuffix(stop)
    return regions


def _rewritten(regions: list[_Region]) -> Iterator[str]:
    for place, region in enumerate(regions):
        if region.field == "tool_calls":
            yield call_block(region.calls) if region.closed else "<tool_call>"
        elif region.field not in REASONING_FIELDS:
            yield region.text
        elif region.text.strip() or not region.closed:
            # Only the model's own tag ends its reasoning. After a quotation mark, `<think>` would count as a mention.
            inside = region.text.replace("</think>", "</ think>")
            yield "\n" * bool(place) + f"<think>{inside}" + "</think>" * region.closed
