"""What the trainer uses of datasets, transformers and PEFT, typed. mypy cannot follow those libraries."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, Self, TypeGuard

import torch
from datasets import Dataset
from torch import nn


class Rows(Protocol):
    column_names: list[str]
    format: Mapping[str, object]

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[dict[str, Any]]: ...

    def __getitem__(self, index: int) -> dict[str, Any]: ...

    def select(self, indices: Iterable[int]) -> Self: ...

    def select_columns(self, names: list[str]) -> Self: ...

    def with_format(self, kind: None) -> Self: ...


def is_dataset(rows: object) -> TypeGuard[Rows]:
    return isinstance(rows, Dataset)


class Tokenizer(Protocol):
    pad_token_id: int
    bos_token_id: int | None
    unk_token_id: int | None
    chat_template: object
    response_template: Any
    added_tokens_encoder: dict[str, int]

    def __call__(self, text: str, **options: object) -> Mapping[str, list[int]]: ...

    def encode(self, text: str, add_special_tokens: bool = True, split_special_tokens: bool = False) -> list[int]: ...

    def decode(self, token_ids: list[int], skip_special_tokens: bool = False) -> str: ...

    def save_pretrained(self, folder: str) -> object: ...

    def apply_chat_template(self, conversation: object, **options: object) -> Any: ...


class Config(Protocol):
    """A model's, its generation's or its adapter's. Each has some of these."""

    dtype: torch.dtype | None
    num_labels: int
    stop_strings: list[str] | None

    def get_text_config(self) -> Self: ...

    def to_dict(self) -> dict[str, Any]: ...

    def to_json_file(self, path: Path) -> None: ...


class Transformer(Protocol):
    config: Config
    generation_config: Config
    dtype: torch.dtype
    name_or_path: str

    def get_input_embeddings(self) -> nn.Module: ...

    def get_output_embeddings(self) -> nn.Module | None: ...
