"""Push only the model and its card. The Trainer would upload all of output_dir, with its data and earlier runs."""

import glob
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import transformers.trainer
from peft import PeftModel

from ...fast.support import transformer_of
from ...replacing import replaced
from ...runs.files import BASE_FILE
from .adapter import TextView

_ALWAYS = ("README.md", "generation_config.json")
_OF_ADAPTER = ("adapter_config.json", "adapter_model.safetensors", BASE_FILE)
_OF_MODEL = ("config.json", "model.safetensors", "model.safetensors.index.json", "model-[0-9]*-of-[0-9]*.safetensors")


class _Hub(Protocol):
    def upload_folder(self, **options: object) -> object: ...


@contextmanager
def only_the_model(trl: TextView) -> Iterator[None]:
    """A checkpoint that `hub_strategy` asks for still goes whole, into its own folder."""
    api: _Hub = copy(transformers.trainer.hf_api())
    upload = api.upload_folder

    def upload_listed(**options: Any) -> object:
        listed = {} if "path_in_repo" in options else {"allow_patterns": _listed(trl, Path(options["folder_path"]))}
        return upload(**options, **listed)

    with replaced(api, "upload_folder", upload_listed), replaced(transformers.trainer, "hf_api", lambda: api):
        yield


def _listed(trl: TextView, folder: Path) -> list[str]:
    model = trl.unwrap(trl.model)
    with TemporaryDirectory() as scratch:  # Only a tokenizer knows its files.
        trl.processor.save_pretrained(scratch)
        names = [path.relative_to(scratch).as_posix() for path in Path(scratch).rglob("*")]
    if (kind := type(transformer_of(model))).__module__.startswith("transformers_modules."):  # It has its own code.
        names += [path.name for path in Path(inspect.getfile(kind)).parent.glob("*.py")]
    for pattern in _ALWAYS + (_OF_ADAPTER if isinstance(model, PeftModel) else _OF_MODEL):
        names += [path.name for path in folder.glob(pattern)]
    return [glob.escape(name) for name in names]
