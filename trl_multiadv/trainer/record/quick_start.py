"""The model card's example: code that loads the saved model and prompts it as training did."""

from collections.abc import Mapping
from typing import Any

import transformers
from datasets import Dataset

from ...credentials import without_credentials
from ...fast.support import transformer_of
from ..attach.adapter import TRL, dataset_columns
from ..attach.prefill import template_options
from ..attach.stop_strings import stop_strings_of

_ROWS = 100  # A system message that this many rows share is the run's own. No row's data goes into the card.
_QUESTION = "Your question here"


def quick_start(trl: TRL, settings: Mapping[str, Any]) -> str:
    """`settings` are a recipe's, if there is one. Of a mixture, the example shows the first task."""
    first_task: Mapping[str, Any] = next(iter((settings.get("mixture") or {}).values()), {})
    question = {**settings, **first_task}.get("prompt_template") or _QUESTION
    rows, prompts = trl.train_dataset, []
    if isinstance(rows, Dataset) and "prompt" in dataset_columns(rows):
        prompts = [rows[index]["prompt"] for index in range(min(len(rows), _ROWS))]
    if not trl.tokenizer.chat_template or (prompts and prompts[0] and isinstance(prompts[0], str)):
        system = {**settings, **first_task}.get("system_prompt")
        prompt: object = f"{system}\n\n{question}" if system else question
        encode = 'tokenizer(prompt, return_tensors="pt")'
    else:
        opening: list[dict[str, object]] = [each[0] if each else {} for each in prompts] or [{}]
        shared = opening[0].get("role") == "system" and all(each == opening[0] for each in opening)
        prompt = [*opening[: int(shared)], {"role": "user", "content": question}]
        options = without_credentials(template_options(trl.template_kwargs, prompt))
        encode = f'tokenizer.apply_chat_template(prompt, return_tensors="pt", **{options!r})'

    loader = type(transformer_of(trl.unwrap(trl.model))).__name__
    loader = loader if trl.reads_images and hasattr(transformers, loader) else "AutoModelForCausalLM"
    limits = f"max_new_tokens={trl.args.max_completion_length}, eos_token_id={trl.eos_token_ids}"
    if stops := stop_strings_of(trl.args.generation_kwargs):
        limits += f", stop_strings={stops!r}, tokenizer=tokenizer"
    # `repr` keeps a user's text on one line, where it can end neither the string nor the block.
    lines = [
        f"from transformers import {loader}, AutoTokenizer\n",
        f"name = {trl.hub_model_id or str(trl.args.output_dir)!r}",
        f'tokenizer, model = AutoTokenizer.from_pretrained(name), {loader}.from_pretrained(name, dtype="float32")',
        f"prompt = {without_credentials(prompt)!r}" + ("" if question == _QUESTION else "  # Fill in each {column}."),
        f"inputs = {encode}",
        f"output = model.generate(**inputs, {limits})",
        'print(tokenizer.decode(output[0, inputs["input_ids"].size(1) :], skip_special_tokens=True))',
    ]
    return "\n".join(["```python", *lines, "```"])
