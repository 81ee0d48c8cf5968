"""Give built-in rewards what TRL's decoding leaves out: tags that are special tokens, and the template's `<think>`."""

from collections.abc import Sequence

from ...rewards.text import (
    Decoded,
    Turns,
    after_thinking,
    content_of,
    is_thinking,
    messages_of,
    opening_of,
    reasoning_of,
)
from ..attach.adapter import TRL

_PROMPT_END = 32  # Tokens: enough for `<think>` and the space after it, even at one a character.


def with_tags(
    trl: TRL, completions: Sequence[Turns], prompt_ids: Sequence[list[int]], completion_ids: Sequence[list[int]]
) -> list[Turns]:
    """The same completions to any other reader. One that lacks nothing is the very same object."""
    tokenizer = trl.tokenizer
    hidden = {*trl.eos_token_ids, tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.unk_token_id}

    def restored(completion: Turns, prompt: list[int], ids: list[int]) -> Turns:
        turn, *later = messages_of(completion)
        if later:  # TRL runs tools only with a tokenizer that parses each turn, tags included.
            return completion
        content, opening = content_of(turn), opening_of(tokenizer.decode(prompt[-_PROMPT_END:]))
        tagged = tokenizer.decode([token for token in ids if token not in hidden])
        if opening + tagged == content:
            return completion
        plain = tokenizer.decode(ids, skip_special_tokens=True)
        if reasoning_of(turn) or turn.get("tool_calls"):
            lacks = is_thinking(opening + tagged)  # A parser reports unfinished reasoning just as it does finished.
        else:  # It may also drop an empty block of reasoning.
            lacks = content == plain or ("</think>" in tagged and content == after_thinking(tagged).strip())
        if not lacks:
            return completion
        text = Decoded(content, opening, tagged)
        return text if isinstance(completion, str) else [{**turn, "content": text}]

    return [restored(*row) for row in zip(completions, prompt_ids, completion_ids, strict=True)]
