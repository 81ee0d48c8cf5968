"""Tiny tokenizers with the chat templates that TRL ships, and the special tokens of each family."""

import re
from pathlib import Path

import trl

from builders.tokenizer import tiny_tokenizer

TEMPLATES = {path.stem: path for path in sorted((Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))}
_SPECIAL = re.compile(r"<[|｜][^<>\s]+>|<[^<>\s]+[|｜]>|</assistant>")
_STOPS = (
    "<|im_end|> <|eot_id|> <|eom_id|> <|return|> <|call|> <turn|> <|tool_response> <｜end▁of▁sentence｜> </assistant>"
)


def tokenizer_of(name):
    """The tokenizer, and the ids that end a turn."""
    template, tokenizer = TEMPLATES[name].read_text("utf-8"), tiny_tokenizer()
    tokens = sorted(set(_SPECIAL.findall(template)))
    tokenizer.add_tokens(tokens, special_tokens=True)
    stops = ["<|user|>", "<|observation|>"] if name.startswith("glm") else [s for s in _STOPS.split() if s in tokens]
    tokenizer.chat_template, tokenizer.eos_token = template, stops[0] if stops else "<eos>"
    tokenizer.bos_token = "<pad>"
    return tokenizer, tokenizer.convert_tokens_to_ids(stops or ["<eos>"])
