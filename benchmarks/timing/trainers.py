"""Stock GRPOTrainer and MultiAdvTrainer, set up to do the same work."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
import trl
from datasets import Dataset
from peft import LoraConfig

from trl_multiadv import MultiAdvConfig, MultiAdvTrainer

from .models import model_and_tokenizer, training_dtype
from .peers import prepare_peer
from .workloads import BATCHING, VLLM, Settings, Workload, load_prompts

TRAINERS = {"TRL": trl.GRPOTrainer, "fast": MultiAdvTrainer}
# On a GPU, the step to warm up has the timed lengths: attention may build a plan for each new shape.
BRIEF_WARM_UP = not torch.cuda.is_available()


class _Listener:
    def reset(self, **row: object) -> None:
        pass

    def step(self, reply: str) -> tuple[str, None, bool, bool, dict[str, object]]:
        return " That was not it, so try another one.", None, False, False, {}


@contextmanager
def build_trainer(cls: type, workload: Workload, settings: Settings, is_fast: bool = True) -> Iterator[Any]:
    def reward(group: list[int], **_: Any) -> list[float]:
        """Ranks within the group. None equals their mean, so no advantage is 0 unless the group is tied."""
        tied = [settings.tied_every and number % settings.tied_every == 0 for number in group]
        return [0.0 if tie else float(row % workload.generations) for row, tie in enumerate(tied)]

    def cost(group: list[int], **_: Any) -> list[float]:
        return [float(row % 2) for row in range(len(group))]

    transformers.logging.disable_progress_bar()
    ours, longest = issubclass(cls, MultiAdvTrainer), max(workload.completions)
    if settings.without_onednn and ours:
        torch.backends.mkldnn.enabled = False
    rows, peer = (workload.rows, None) if ours else (workload.trl_rows or workload.rows, settings.peer)
    own = {"use_cuda_graphs": settings.cuda_graphs, "micro_batch_tokens": settings.micro_batch_tokens}
    talks = workload.turns > 1
    own |= {"max_turns": workload.turns, "use_fast_path": is_fast} if talks else {}
    own |= {"reward_targets": {"cost": {"at_most": 0}}, "ensure_targets": False} if workload.target and is_fast else {}
    with TemporaryDirectory() as folder:
        model, tokenizer = model_and_tokenizer(workload.model or settings.model, folder if peer == VLLM else None)
        prompts = load_prompts(workload, settings, tokenizer, BRIEF_WARM_UP)
        config = (MultiAdvConfig if ours else trl.GRPOConfig)(
            **own if ours else prepare_peer(peer, workload),
            output_dir=folder,
            use_cpu=not torch.cuda.is_available(),
            bf16=training_dtype() == torch.bfloat16,
            model_init_kwargs={"dtype": training_dtype()} if isinstance(model, str) else None,
            num_generations=workload.generations,
            per_device_train_batch_size=rows,
            gradient_accumulation_steps=len(workload.prompts) * workload.generations // rows,
            max_completion_length=workload.turns * (longest + 64 * talks),
            generation_kwargs={} if settings.stop_early or peer in (BATCHING, VLLM) else {"min_new_tokens": longest},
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
            reward_funcs=[reward, cost] if workload.target else reward,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": prompts, "group": range(len(prompts))}),
            processing_class=tokenizer,
            **{"conversation": _Listener} if talks else {},
            peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        yield trainer


def fallbacks(trainer: Any) -> list[str]:
    """Why our trainer took TRL's path, or went without the CUDA graphs that it was asked for."""
    return sorted(trainer._fast.reasons) if getattr(trainer.args, "use_fast_path", False) else []
