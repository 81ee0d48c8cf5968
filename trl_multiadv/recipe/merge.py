"""Merge a run's adapter into its base model, and keep the result only if it answers as the adapter does."""

import gc
import warnings
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jinja2 import TemplateError
from peft import PeftModel
from torch import Tensor, nn
from transformers import BitsAndBytesConfig, GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto import AutoTokenizer
from trl import ModelConfig, get_quantization_config
from trl.trainer.utils import create_model_from_path

from ..hub_kernels import kernels_on_request
from ..runs.checkpoints import writing_to
from ..runs.completions import completions_file, read_completions
from ..runs.files import BASE_FILE, RESULTS_FILE, RUN_FILE, read_record
from ..trainer.for_recipes import (
    base_of,
    is_adapter,
    load_processor,
    load_whole,
    make_room_for_tokens,
    template_options,
)
from ..transcripts import transcript
from .build.files import beside
from .keys import build_section

TEXTS, TOKENS, COMPARED = 8, 512, 32  # So many texts are cut to their last tokens, and compared at the last of those.
ROUNDING = 2e-5  # The distance that arithmetic in float32 may cause.
# By the type that is saved, the share of the adapter's effect that the merged model may be off by.
TOLERANCE = {"float32": 0.001, "bfloat16": 0.1, "float16": 0.1}
_STOCK_TEXT = "A shop sells 12 pens for $3. How much do 20 pens cost? Each costs 3 / 12 = $0.25, so 20 pens cost $5."


@dataclass(frozen=True)
class Agreement:
    """Distances are the total variation between next-token distributions, averaged over `tokens` positions."""

    tokens: int
    error: float
    """From the merged model to the adapter."""
    effect: float
    """From the base model to the adapter."""


@torch.no_grad()
@kernels_on_request()
def merge_run(run: Path, output: Path, dtype: str = "float32", trust_remote_code: bool = False) -> Agreement:
    if not is_adapter(run):
        whole = "is a whole model, which needs no merging" if (run / "config.json").is_file() else None
        raise ValueError(f"{run} {whole or 'holds no adapter. If its run did not finish, give a checkpoint in it'}.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ValueError(f"{output} already exists. Name a new folder for the merged model.")
    output.parent.mkdir(parents=True, exist_ok=True)
    trust = {"trust_remote_code": trust_remote_code}
    with TemporaryDirectory(dir=output.parent, prefix=f".{output.name}.") as scratch:
        draft = Path(scratch) / "model"
        texts, expected, effect = _write_merged(run, draft, dtype, trust)
        gc.collect()  # Two copies of the model may not fit.
        saved = create_model_from_path(str(draft), dtype="float32", device_map=None, **trust)
        agreement = Agreement(len(expected), _distance(_predictions(saved, texts), expected), effect)
        if not agreement.error <= ROUNDING + TOLERANCE[dtype] * effect:
            remedy = "Serve the adapter as it is" if dtype == "float32" else f"{dtype} rounds too much: use float32"
            raise ValueError(
                f"The merged model is not the adapter's, and was not kept. Its next-token probabilities are off by "
                f"{agreement.error:.2g}, where the adapter moves them by {effect:.2g}. {remedy}."
            )
        draft.replace(output)
    return agreement


def _write_merged(run: Path, folder: Path, dtype: str, trust: dict[str, bool]) -> tuple[list[Tensor], Tensor, float]:
    """Returns the texts to compare on, the adapter's predictions for them, and their distance from the base's."""
    record = _run_file(run, RUN_FILE)
    name = (named := base_of(run)) and beside(Path(record.get("recipe_folder", ".")), named)
    options = _base_options(run, record.get("settings", {}))
    processor = load_processor(run, trust)
    if processor is None and name:
        processor = AutoTokenizer.from_pretrained(name, revision=options["revision"], **trust)
    tokenizer = getattr(processor, "tokenizer", processor)
    texts: list[Tensor] = []
    untrained = torch.zeros(0)

    def prepare(base: PreTrainedModel) -> PreTrainedModel:
        nonlocal texts, untrained
        if "quantization_config" in options:  # The adapter has learnt to work with these very weights.
            base = base.dequantize()
        make_room_for_tokens(base, tokenizer)
        texts = _texts(run, tokenizer, record.get("settings", {}).get("chat_template_kwargs"))
        untrained = _predictions(base.float(), texts)
        return base

    adapter = load_whole(run, name, options | trust, prepare, torch_device="cpu")
    expected = _predictions(adapter, texts)

    model = _merged(adapter).to(getattr(torch, dtype))
    if (run / "generation_config.json").is_file():
        model.generation_config = GenerationConfig.from_pretrained(run)
    ends = model.generation_config.eos_token_id
    ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
    model.generation_config.eos_token_id = [token for token in dict.fromkeys(ends) if token is not None]
    with writing_to(folder):
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
    return texts, expected, _distance(untrained, expected)


def _run_file(run: Path, name: str) -> dict[str, Any]:
    """A checkpoint's are in the folder above it."""
    return read_record((run.resolve().parent if run.resolve().name.startswith("checkpoint-") else run) / name) or {}


def _base_options(run: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """How training loaded the base model. An adapter without a file for that has only its recipe to say so."""
    if saved := read_record(run / BASE_FILE, "dtype", "revision", "bitsandbytes"):
        dtype, revision = saved["dtype"], saved["revision"]
        quantization = saved["bitsandbytes"] and BitsAndBytesConfig.from_dict(saved["bitsandbytes"])
    else:
        model = build_section(ModelConfig, settings)
        dtype = _run_file(run, RESULTS_FILE).get("hardware", {}).get("dtype") or model.dtype
        revision, quantization = model.model_revision, get_quantization_config(model)
    options = {"dtype": dtype, "revision": revision, "device_map": {"": "cpu"} if quantization else None}
    return options | ({"quantization_config": quantization} if quantization else {})


def _merged(adapter: PeftModel) -> PreTrainedModel:
    """PEFT adds an update to a weight in place, so tied embeddings would each get the other's too."""
    if adapter.active_peft_config.is_prompt_learning:
        raise ValueError("The adapter is a learnt prompt, which has no place in the model's weights.")
    seen = set[int]()
    for module in adapter.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if id(weight) in seen:
                setattr(module, name, nn.Parameter(weight.clone()))
            seen.add(id(weight))
    tied = getattr(adapter.config, "tie_word_embeddings", False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*tie_word_embeddings")
        model = adapter.merge_and_unload()
    inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
    if tied := tied and torch.equal(inputs.weight, outputs.weight):
        outputs.weight = inputs.weight
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = tied
    return model


def _texts(run: Path, tokenizer: PreTrainedTokenizerBase, template_kwargs: object) -> list[Tensor]:
    """Held-out prompts with the run's completions, where it has any."""
    texts = []
    for line in islice(read_completions(completions_file(run, "after")), TEXTS):
        prompt = line["row"].get("prompt") or ""
        if isinstance(prompt, list) and tokenizer.chat_template:
            with suppress(TemplateError, TypeError):  # Any text will do, if the template wants another form.
                options = template_options(template_kwargs, prompt)
                prompt = tokenizer.apply_chat_template(prompt, tokenize=False, **options)
        texts.append(transcript(prompt) + transcript(line["completions"][0]))
    return [torch.tensor([tokenizer.encode(text)[-TOKENS:]]) for text in list(filter(None, texts)) or [_STOCK_TEXT]]


def _predictions(model: nn.Module, texts: list[Tensor]) -> Tensor:
    model.eval()
    return torch.cat([model(input_ids=ids).logits[0, -COMPARED:].float().softmax(-1) for ids in texts])


def _distance(first: Tensor, second: Tensor) -> float:
    return (first - second).abs().sum(-1).mean().item() / 2
