"""What PEFT leaves out of a saved adapter: the tokens that end a reply, and how the base model was loaded."""

from pathlib import Path

from peft import PeftModel

from ...fast.support import transformer_of
from ...runs.files import BASE_FILE, write_record
from .adapter import RunView
from .libraries import Transformer


def save_beside_adapter(trl: RunView, folder: str | None) -> None:
    model, place = trl.unwrap(trl.model), Path(folder or trl.args.output_dir)
    if not (isinstance(model, PeftModel) and trl.args.should_save):
        return
    base: Transformer = transformer_of(model)
    base.generation_config.to_json_file(place / "generation_config.json")
    quantization: dict[str, object] = base.config.to_dict().get("quantization_config") or {}
    loaded = {
        "dtype": str(base.config.dtype or base.dtype).removeprefix("torch."),
        "revision": (trl.args.model_init_kwargs or {}).get("revision"),
        "bitsandbytes": quantization if quantization.get("quant_method") == "bitsandbytes" else None,
    }
    write_record(place / BASE_FILE, loaded)
