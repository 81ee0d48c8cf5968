"""Start from a saved adapter. TRL takes a model's folder or a loaded PEFT model, but not an adapter's folder."""

import gc
import inspect
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import PreTrainedModel
from transformers.models.auto import AutoModelForCausalLM, AutoProcessor, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import create_model_from_path

from ...hub_kernels import kernels_on_request
from .adapter import without_message

CONFIG_FILE = "adapter_config.json"
_UNREPEATABLE = ("pissa_niter", "corda", "astra", "lora_ga")  # These draw random numbers, or read data.

logger = logging.getLogger(__name__)


def is_adapter(model: object) -> bool:
    if not isinstance(model, str | Path):
        return False
    return (Path(model) / CONFIG_FILE).is_file() and not (Path(model) / "config.json").is_file()


def base_of(adapter: str | Path) -> str | None:
    return json.loads((Path(adapter) / CONFIG_FILE).read_bytes()).get("base_model_name_or_path")


@kernels_on_request()
def load_whole(
    adapter: Path,
    base: str | None,
    options: dict[str, Any],
    prepare: Callable[[PreTrainedModel], PreTrainedModel],
    **peft_options: object,
) -> PeftModel:
    """The base model, as `prepare` returns it, with every weight of the adapter.

    A model with a vision tower also loads without it, under other names, and the adapter may be made for either.
    """
    if not base:
        raise ValueError(f"{adapter / CONFIG_FILE} names no base_model_name_or_path. Add it there.")
    start = str(json.loads((adapter / CONFIG_FILE).read_bytes()).get("init_lora_weights"))
    if start.startswith(_UNREPEATABLE):
        raise ValueError(
            f"The adapter in {adapter} was trained on base weights that init_lora_weights={start!r} had changed, and "
            "loading cannot repeat that. Save it with PEFT's path_initial_model_for_weight_conversion."
        )
    faults = []
    for architecture in (None, AutoModelForCausalLM):
        try:
            loaded = create_model_from_path(base, architecture, **options)
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot load {base!r}, the base model of the adapter in {adapter}: {error}") from error
        has_text_model = loaded.config.get_text_config() is not loaded.config
        try:
            with _without_key_warnings():
                model = PeftModel.from_pretrained(prepare(loaded), str(adapter), **peft_options)
            check_loaded(model, adapter)
            return model
        except ValueError as error:  # PEFT raises one too, if the model has none of the adapter's layers.
            faults.append(str(error))
        if not has_text_model:
            break
        loaded = model = None  # Two models may not fit.
        gc.collect()
    raise ValueError(faults[0])


def check_loaded(model: PeftModel, adapter: Path) -> None:
    """PEFT only warns of weights that find no place, and of layers that get none. A second loading lists them."""
    with _without_key_warnings():
        found = model.load_adapter(str(adapter), "default", not model.peft_config["default"].inference_mode, "cpu")
    if lost := [*found.unexpected_keys, *found.missing_keys]:
        raise ValueError(
            f"The adapter in {adapter} does not fit its base model: {len(found.unexpected_keys)} of its weights have "
            f"no layer there, and {len(found.missing_keys)} are missing, such as {lost[0]}."
        )


@contextmanager
def _without_key_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*(missing|unexpected) adapter keys")
        yield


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
    if given.get("processing_class") is None:
        given["processing_class"] = load_processor(adapter, trust)

    def prepare(model: PreTrainedModel) -> PreTrainedModel:
        if (processor := given["processing_class"]) is not None:
            make_room_for_tokens(model, getattr(processor, "tokenizer", processor))
        return model

    # ZeRO-3 gathers parameters of one type only, so there an adapter keeps the type of an unquantized model.
    plugin = getattr(args, "deepspeed_plugin", None)
    upcast = bool(quantization) or plugin is None or plugin.zero_stage != 3
    return load_whole(
        adapter, base or base_of(adapter), options, prepare, is_trainable=True, autocast_adapter_dtype=upcast
    )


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


def init_kwargs_were_used() -> AbstractContextManager[None]:
    """TRL would say that it ignores `model_init_kwargs`, though they loaded the base model."""
    return without_message("model_init_kwargs")
