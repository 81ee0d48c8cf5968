"""How far adapters have moved SmolLM2 on held-out everyday prompts, and their loss on ordinary text.

python -m benchmarks.learning.forgetting DATA runs/summaries runs/keeping      # DATA holds gsm8k/test.jsonl
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from torch import Tensor
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from trl_multiadv.cli.output import print_table
from trl_multiadv.cli.recipe_options import interval
from trl_multiadv.intervals import estimate
from trl_multiadv.recipe.build.loading import build_recipe, read_settings

RECIPE = Path(__file__).parents[2] / "docs/examples/summaries/keeping.yaml"


def exact_kl(model: PeftModel, tokenizer: PreTrainedTokenizerBase, prompts: list[object]) -> list[float]:
    """For each prompt, the mean over one sampled reply's tokens, of the sum over the whole vocabulary."""
    given = tokenizer.apply_chat_template(
        prompts, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    torch.manual_seed(0)
    replies = model.generate(**given, do_sample=True, top_k=0, max_new_tokens=32)[:, given["input_ids"].size(1) :]
    found = []
    for ids, mask, reply in zip(given["input_ids"], given["attention_mask"], replies.tolist(), strict=True):
        length = [*reply[:-1], tokenizer.eos_token_id].index(tokenizer.eos_token_id) + 1
        row = torch.tensor([ids[mask.bool()].tolist() + reply[: length - 1]])
        now = model(row, logits_to_keep=length).logits.log_softmax(-1)
        with model.disable_adapter():
            start = model(row, logits_to_keep=length).logits.log_softmax(-1)
        found.append((now.exp() * (now - start)).sum(-1).mean().item())
    return found


def losses(model: PeftModel, texts: list[Tensor]) -> Tensor:
    return torch.stack([model(ids, labels=ids).loss for ids in texts])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    arguments, rows = parser.parse_args(), []
    prompts = [row["prompt"] for row in build_recipe(*read_settings(RECIPE)).load_data()[1] if row["task"] == "chat"]
    questions = pd.read_json(arguments.data / "gsm8k/test.jsonl", lines=True)["question"][:64]
    for run in arguments.runs:
        model = AutoPeftModelForCausalLM.from_pretrained(run, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(run, padding_side="left")
        texts = [tokenizer(each, return_tensors="pt")["input_ids"] for each in questions]
        with model.disable_adapter():
            before = losses(model, texts)
        change, kl = (losses(model, texts) - before).numpy(), exact_kl(model, tokenizer, prompts)
        rows.append([run.name, interval(estimate(kl)), before.mean().item(), interval(estimate(change), signed=True)])
    print_table(f"{len(prompts)} held-out prompts", ["run", "KL a token", "loss at the start", "its change"], rows)


if __name__ == "__main__":
    main()
