"""Train the warm start, or find it done. Its weights then enter the second stage, which began as the named model."""

import gc
import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import torch
from datasets import Dataset
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainerState, set_seed
from trl import DistillationConfig, DistillationTrainer, SFTConfig, SFTTrainer

from ...hub_kernels import kernels_on_request
from ...runs.checkpoints import defect
from ...runs.files import checkpoints_in
from ...trainer.for_recipes import save_trained
from ..build.files import beside
from ..build.recipe import Recipe, Splits
from ..run.processes import on_main_process
from ..run.progress import say
from .rows import check_teacher, rows_of, tokens_of

FOLDER = "warm_start"
_SHARED = (
    "seed use_cpu bf16 fp16 tf32 per_device_train_batch_size gradient_accumulation_steps optim "
    "max_grad_norm trust_remote_code fsdp fsdp_config ddp_timeout ddp_backend"
)
_SAMPLING = "max_completion_length temperature top_p top_k min_p repetition_penalty generation_kwargs"


def prepared(recipe: Recipe, splits: Splits) -> list[dict[str, list[int]]]:
    """Its rows in tokens, after every check that needs no model. Without a warm start there are none."""
    if not (own := recipe.warm_start):
        return []
    if own.teacher:
        check_teacher(recipe, own.teacher)
    recipe.check_model(rows := rows_of(recipe, own, splits))
    return [tokens_of(recipe, row) for row in rows]


def warm_weights(recipe: Recipe, rows: list[dict[str, list[int]]], home: Path, quiet: bool) -> Path:
    """Its folder is named by all that decides the weights, so runs with one `home` share what they would repeat."""
    own = recipe.warm_start
    assert own
    names = _SHARED.split() + _SAMPLING.split() * bool(own.teacher)
    names.append(("activation" if hasattr(recipe.args, "activation_checkpointing") else "gradient") + "_checkpointing")
    settings = {name: value for name in names if (value := getattr(recipe.args, name)) is not None}
    settings |= {"max_steps": own.steps, "learning_rate": own.rate(recipe.model.use_peft)}
    teacher = own.teacher and beside(recipe.base, own.teacher)
    models = [str(each) for each in (recipe.model.model_name_or_path, recipe.adapter, teacher) if each]
    edits = [
        (file.name, file.stat().st_mtime_ns) for each in models for file in sorted(Path(each).glob("*.safetensors"))
    ]
    given = settings, asdict(recipe.model), recipe.args.model_init_kwargs, models, edits, recipe.args.world_size, rows
    folder = home / FOLDER / hashlib.sha256(json.dumps(given, default=str).encode()).hexdigest()[:12]
    if on_main_process((path := folder / "weights.pt").is_file):
        say(f"Using the warm start in {folder}.")
        return path
    say(f"Warm start: {own.steps} steps on {len(rows)} {'prompts, with a teacher' if teacher else 'demonstrations'}.")
    every = max(own.steps // 10, 1)
    settings |= {"output_dir": str(folder), "save_steps": every, "save_total_limit": 2, "logging_steps": every}
    trainer = _trainer(recipe, rows, teacher, settings | {"report_to": "none", "disable_tqdm": True})
    trainer.remove_callback(PrinterCallback)
    if not quiet:
        trainer.add_callback(_Progress())
    whole = [each for each in checkpoints_in(folder) if not defect(each)]
    trainer.train(resume_from_checkpoint=str(max(whole, key=checkpoints_in(folder).__getitem__)) if whole else None)
    save_trained(trainer.accelerator, cast(torch.nn.Module, trainer.model), path)
    on_main_process(lambda: list(map(shutil.rmtree, checkpoints_in(folder))))
    trainer.accelerator.free_memory()
    del trainer
    gc.collect()  # A trainer is full of cycles, and holds the model and the teacher.
    torch.cuda.empty_cache()
    return path


@kernels_on_request()
def _trainer(
    recipe: Recipe, rows: list[dict[str, list[int]]], teacher: str | None, settings: dict[str, Any]
) -> Trainer:
    set_seed(recipe.args.seed)
    loading = recipe.args.model_init_kwargs
    given = {"processing_class": recipe.small_files[1], **recipe.model_arguments()}
    settings |= {"model_init_kwargs": dict(loading)} if isinstance(given["model"], str) else {}
    if teacher:
        options = {"dtype": loading["dtype"] or "float32", "device_map": None}
        args = DistillationConfig(**settings, teacher_model_init_kwargs=options)
        given["teacher_model"] = teacher
        prompts = [json.dumps(row["input_ids"]) for row in rows]
        data = Dataset.from_dict({"prompt": prompts})
    else:
        args, data = SFTConfig(**settings, max_length=None), Dataset.from_list(rows)
    args._n_gpu, args.mixed_precision = min(args.n_gpu, 1), recipe.args.mixed_precision  # noqa: SLF001
    return (_Distillation if teacher else SFTTrainer)(args=args, train_dataset=data, **given)


class _Distillation(DistillationTrainer):
    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, object]]:
        """They are tokens already, with each row's own tools and options, which TRL would leave out."""
        return list(map(json.loads, prompts)), None, {}


class _Progress(TrainerCallback):
    def on_log(self, args: object, state: TrainerState, control: object, **given: Any) -> None:
        if "loss" in (logs := given["logs"]):
            say(f"warm start {state.global_step}/{state.max_steps}  loss {logs['loss']:.3f}")
