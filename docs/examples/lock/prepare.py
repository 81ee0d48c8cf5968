"""Write the lock's data, and a two-layer model that can call `press` but mostly guesses the key.

python -m docs.examples.lock.prepare [FOLDER]
"""

import itertools
import json
import random
import sys
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from .lock import KEY_OF, KEYS, LENGTH

SKILL = 0.25  # How often a demonstration knows the key rather than guesses it.
ROWS = {"train": 512, "test": 32}

CHAT_TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}>{{ message.content }}"
    "{% for call in message.tool_calls or [] %}<{{ call.function.name }}"
    "{% for name, value in call.function.arguments.items() %} {{ name }}={{ value }}{% endfor %}/>{% endfor %}"
    "{% if message.role == 'assistant' %}<end>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
# How transformers reads a turn back into a message. TRL brings these for the templates of well-known models.
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<assistant>",
    "fields": {
        "tool_calls": {
            "open": "<press key=",
            "close": "/>",
            "repeats": True,
            "content": "text",
            "transform": {"type": "function", "function": {"name": "press", "arguments": {"key": "{content}"}}},
        },
        "content": {"close": "<end>", "content": "text"},
    },
}
WORDS = ["<pad>", "<end>", "<unk>", "<user>", "<assistant>", "<tool>", "<press key=", "/>", "Open:", "Done"]


def prepare(folder: Path, steps: int = 300) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    locks = ["".join(symbols) for symbols in itertools.product(KEY_OF, repeat=LENGTH)]
    rng.shuffle(locks)
    for split, count in ROWS.items():
        rows = [{"prompt": "Open:", "symbols": locks.pop()} for _ in range(count)]
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    tokenizer = make_tokenizer()
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **tokens))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    for _ in range(steps):
        ids = tokenizer([demonstration(rng, rng.choice(locks)) for _ in range(64)], return_tensors="pt").input_ids
        given = torch.isin(ids, torch.tensor(tokenizer.convert_tokens_to_ids(list(KEY_OF))))
        model(ids, labels=ids.masked_fill(given, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")


def demonstration(rng: random.Random, symbols: str) -> str:
    keys = [KEY_OF[symbol] if rng.random() < SKILL else rng.choice(KEYS) for symbol in symbols]
    seen = zip(keys, symbols[1:] + ".", strict=True)
    turns = "".join(f"<assistant><press key={key}/><end><tool>{symbol}" for key, symbol in seen)
    return f"<user>Open:{symbols[0]}{turns}<assistant>Done<end>"


def make_tokenizer() -> PreTrainedTokenizerFast:
    vocabulary = {word: index for index, word in enumerate([*WORDS, *KEY_OF, *KEYS, "."])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex("|".join([*WORDS, r"[\s\S]"])), "isolated")
    backend.decoder = decoders.Fuse()
    special = {"pad_token": "<pad>", "eos_token": "<end>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=CHAT_TEMPLATE, response_template=RESPONSE_TEMPLATE, **special
    )


if __name__ == "__main__":
    prepare(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/lock-start"))
