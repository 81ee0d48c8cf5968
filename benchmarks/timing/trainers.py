"""Stock GRPOTrainer and MultiAdvTrainer, set up to do the same work."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import torch
import transformers
import trl
from datasets import Dataset
from peft import LoraConfig
from torch import Tensor

from trl_multiadv import MultiAdvTrainer

from .models import model_and_tokenizer, training_dtype
from .workloads import Settings, Workload, load_prompts

TRAINERS = {"TRL": trl.GRPOTrainer, "fast": MultiAdvTrainer}


@contextmanager
def build_trainer(cls: type, workload: Workload, settings: Settings) -> Iterator[Any]:
    def reward(group: list[int], **_: Any) -> list[float]:
        """Ranks within the group. None equals their mean, so no advantage is 0 unless the group is tied."""
        tied = [settings.tied_every and number % settings.tied_every == 0 for number in group]
        return [0.0 if tie else float(row % workload.generations) for row, tie in enumerate(tied)]

    transformers.logging.disable_progress_bar()
    if settings.without_onednn and issubclass(cls, MultiAdvTrainer):
        torch.backends.mkldnn.enabled = False
    model, tokenizer = model_and_tokenizer(workload.model or settings.model)
    prompts = load_prompts(workload, settings, tokenizer)
    rows = workload.rows if issubclass(cls, MultiAdvTrainer) else workload.trl_rows or workload.rows
    longest = max(workload.completions)
    with TemporaryDirectory() as folder:
        config = trl.GRPOConfig(
            output_dir=folder,
            use_cpu=not torch.cuda.is_available(),
            bf16=training_dtype() == torch.bfloat16,
            model_init_kwargs={"dtype": training_dtype()} if isinstance(model, str) else None,
            num_generations=workload.generations,
            per_device_train_batch_size=rows,
            gradient_accumulation_steps=len(workload.prompts) * workload.generations // rows,
            max_completion_length=longest,
            generation_kwargs={} if settings.stop_early else {"min_new_tokens": longest},
            gradient_checkpointing=settings.checkpointing,
            beta=settings.beta,
            max_steps=settings.repeats + 1,
            shuffle_dataset=False,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = cls(
            model=model,
            reward_funcs=reward,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": prompts, "group": range(len(prompts))}),
            processing_class=tokenizer,
            peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        yield trainer


class _EndAt(transformers.LogitsProcessor):
    """Make the end token each row's last. On the other steps it calls no operator."""

    def __init__(self, lengths: list[int], end_token: int) -> None:
        self._lengths, self._end_token = lengths, end_token
        self._prompt_width = 0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        self._prompt_width = self._prompt_width or input_ids.size(1)
        position = input_ids.size(1) - self._prompt_width + 1
        if rows := [row for row, length in enumerate(self._lengths) if length == position]:
            scores[rows] = -torch.inf
            scores[rows, self._end_token] = 0.0
        return scores


def ending_at(trainer: Any, lengths: list[int]) -> AbstractContextManager[Any]:
    """Within this, the trainer's next completions have these lengths."""
    early = min(lengths) < trainer.max_completion_length
    processors = transformers.LogitsProcessorList([_EndAt(lengths, trainer.processing_class.eos_token_id)] * early)
    return mock.patch.object(trainer.model, "generate", partial(trainer.model.generate, logits_processor=processors))


def on_forward(trainer: Any, call: Any) -> AbstractContextManager[Any]:
    """Within this, each of the model's forward passes begins with `call()`."""
    return trainer.model.get_input_embeddings().register_forward_pre_hook(lambda *_: call())


def fallbacks(trainer: Any) -> list[str]:
    """Why our trainer took TRL's path, where it did."""
    return sorted(trainer._fast.reasons) if isinstance(trainer, MultiAdvTrainer) else []
