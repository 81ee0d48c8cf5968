"""Start from a saved adapter. TRL takes a model's folder or a loaded PEFT model, but not an adapter's folder."""

import inspect
import json
import logging
from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import PreTrainedModel
from transformers.models.auto import AutoProcessor, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import create_model_from_path

CONFIG_FILE = "adapter_config.json"

logger = logging.getLogger(__name__)


def is_adapter(model: object) -> bool:
    if not isinstance(model, str | Path):
        return False
    return (Path(model) / CONFIG_FILE).is_file() and not (Path(model) / "config.json").is_file()


def base_of(adapter: str | Path) -> str | None:
    return json.loads((Path(adapter) / CONFIG_FILE).read_bytes()).get("base_model_name_or_path")


def load_base(adapter: Path, base: str | None, options: dict[str, Any]) -> PreTrainedModel:
    if not base:
        raise ValueError(f"{adapter / CONFIG_FILE} names no base_model_name_or_path. Add it there.")
    try:
        return create_model_from_path(base, **options)
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot load {base!r}, the base model of the adapter in {adapter}: {error}") from error


def load_processor(adapter: Path, trust: dict[str, bool]) -> Any:
    """The adapter's own, if it has one. It may have been trained with a template, or tokens, that the base lacks."""
    if not (adapter / "tokenizer_config.json").is_file():
        return None
    loader: Any = AutoProcessor if any(adapter.glob("*processor_config.json")) else AutoTokenizer
    return loader.from_pretrained(adapter, padding_side="left", truncation_side="left", **trust)


def make_room_for_tokens(model: PreTrainedModel, tokenizer: Sized) -> None:
    if len(tokenizer) > model.config.get_text_config().vocab_size:
        model.resize_token_embeddings(len(tokenizer))


def load_adapter(adapter: Path, args: GRPOConfig | None, given: dict[str, Any], base: str | None = None) -> PeftModel:
    """The base model with the adapter, ready to train. `given`, the trainer's keywords, is changed to suit it."""
    if given.pop("peft_config", None) is not None:
        logger.warning("Training goes on with the adapter in %s and its own settings; no new one is made.", adapter)
    trust = {"trust_remote_code": bool(args and args.trust_remote_code)}
    options: dict[str, Any] = trust | dict((args and args.model_init_kwargs) or {})  # type: ignore[arg-type]
    if quantization := given.pop("quantization_config", None):
        options["quantization_config"] = quantization
    if args and args.world_size > 1:
        options["device_map"] = None
    model = load_base(adapter, base or base_of(adapter), options)
    if given.get("processing_class") is None:
        given["processing_class"] = load_processor(adapter, trust)
    if (processor := given["processing_class"]) is not None:
        make_room_for_tokens(model, getattr(processor, "tokenizer", processor))
    # ZeRO-3 gathers parameters of one type only, so there an adapter keeps the type of an unquantized model.
    plugin = getattr(args, "deepspeed_plugin", None)
    upcast = bool(quantization) or plugin is None or plugin.zero_stage != 3
    return PeftModel.from_pretrained(model, str(adapter), is_trainable=True, autocast_adapter_dtype=upcast)


@contextmanager
def with_adapter_loaded(
    model: Any, args: GRPOConfig | None, more: Sequence[Any], keywords: dict[str, Any]
) -> Iterator[tuple[Any, Sequence[Any], dict[str, Any]]]:
    """The model and the later arguments for TRL: as given, unless `model` is an adapter's folder."""
    if not is_adapter(model):
        yield model, more, keywords
        return
    names = list(inspect.signature(GRPOTrainer).parameters)[4:]
    given = dict(**dict(zip(names, more, strict=False)), **keywords)
    with init_kwargs_were_used():
        yield load_adapter(Path(model), args, given), (), given


@contextmanager
def init_kwargs_were_used() -> Iterator[None]:
    """TRL would say that it ignores `model_init_kwargs`, though they loaded the base model."""

    def keep(record: logging.LogRecord) -> bool:
        return "model_init_kwargs" not in str(record.msg)

    logging.getLogger(GRPOTrainer.__module__).addFilter(keep)
    try:
        yield
    finally:
        logging.getLogger(GRPOTrainer.__module__).removeFilter(keep)
