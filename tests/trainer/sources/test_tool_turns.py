"""TRL's real tool loop, with a model that is scripted to call a tool in some completions."""

import pytest
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen3_chat_template

from builders.tokenizer import tiny_tokenizer
from tests.trainer.helpers import Recorder, logged, make_trainer, weights_of
from trl_multiadv.trainer.rollout import Rollout

CALL = '<tool_call>\n{"name": "double", "arguments": {"number": 21}}\n</tool_call>'


def double(number: int) -> int:
    """Double a number.

    Args:
        number: The number.
    """
    return 2 * number


def used_the_tool(completions, **_):
    return [float(any(turn["role"] == "tool" and turn["content"] == "42" for turn in each)) for each in completions]


def agent(model, folder, rewards=(used_the_tool,), **options):
    """The even rows call the tool, and then answer. The odd rows answer at once."""
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.chat_template = qwen3_chat_template
    chats = Dataset.from_dict({"prompt": [[{"role": "user", "content": "q"}]] * 4})
    extra = {"tools": [double], "processing_class": tokenizer}
    settings = {"per_device_train_batch_size": 4, "max_completion_length": 200, "max_steps": 1, "optim": "sgd"}
    torch.manual_seed(0)
    trainer = make_trainer(model, folder, rewards, chats, extra=extra, **settings | options)
    trainer.model.resize_token_embeddings(len(tokenizer), mean_resizing=False)

    def generate(input_ids, **_):
        answered = ["</tool_response>" in text for text in tokenizer.batch_decode(input_ids)]
        texts = ["It is 42." if done else "No." if row % 2 else CALL for row, done in enumerate(answered)]
        ids = tokenizer([text + tokenizer.eos_token for text in texts], padding=True, padding_side="right").input_ids
        return torch.cat([input_ids, torch.tensor(ids)], dim=1)

    trainer.model.generate = generate
    return trainer


def test_a_run_with_tools_takes_trls_step_and_counts_only_what_the_model_wrote(tiny_model, tmp_path):
    ours = agent(tiny_model, tmp_path, trainer=Recorder, estimator="reward_sum", estimator_kwargs={"eps": 1e-4})
    stock = agent(tiny_model, tmp_path, trainer=GRPOTrainer, config=GRPOConfig)
    before = weights_of(stock)
    for trainer in (ours, stock):
        trainer.train()
    assert (weights_of(stock) - before).abs().max() > 1e-4
    torch.testing.assert_close(weights_of(ours), weights_of(stock), atol=1e-6, rtol=0)

    (batch,) = ours.batches
    assert batch["advantages"].tolist() == pytest.approx([0.866, -0.866] * 2, abs=1e-3)
    first, second = len(CALL) + 1, len("It is 42.") + 1
    assert logged(ours, "completions/max_length") == [first + second]
    assert batch["completion_mask"][0].sum() > first + second
    turns = Rollout(batch, None, None, None, 4, slice(0, 4)).turns
    assert [[int((row == turn).sum()) for turn in (0, 1)] for row in turns[:2]] == [[first, second], [4, 0]]
