"""The keys of a recipe: TRL's, the data's and our own. Each is also a flag."""

import argparse
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import EnumType
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from trl import ModelConfig, TrlParser

from ..data.loading import DataArguments
from ..names import suggest
from ..trainer.for_recipes import OBJECTIVES, MultiAdvConfig
from ..validation import Number, Whole, complaint
from .build.files import parse_yaml


@dataclass
class RecipeArguments:
    rewards: list[dict] | None = field(
        default=None,
        metadata={"help": "The rewards, each a mapping such as {name: correct, use: math_accuracy, weight: 1}."},
    )
    tools: list[str] | None = field(
        default=None, metadata={"help": "Functions that the model may call, each as file.py:function."}
    )
    environment: str | None = field(
        default=None, metadata={"help": "A class, as file.py:Class, with `reset` and methods that the model may call."}
    )
    conversation: dict | str | None = field(
        default=None,
        metadata={"help": "The other side: file.py:Class with `reset` and `step`, {user: URL, ...} or {openenv: URL}."},
    )
    mixture: dict | None = field(
        default=None,
        metadata={"help": "Tasks by name, each with data keys, a share and the names of its own rewards."},
    )
    warm_start: dict | None = field(
        default=None,
        metadata={"help": "A first stage: {demonstrations: FILE}, {demonstration_column: NAME} or {teacher: MODEL}."},
    )
    eval_greedy: bool = field(
        default=True, metadata={"help": "Score greedy completions of the held-out prompts as well as sampled ones."}
    )
    save_final_model: bool = field(
        default=True, metadata={"help": "Save the adapter or model in output_dir when training ends."}
    )
    check_rewards: bool = field(
        default=True, metadata={"help": "Before training, try the rewards on references and junk, where that is free."}
    )
    env: dict | None = field(default=None, metadata={"help": "Environment variables to set for the run."})


SECTIONS = (RecipeArguments, DataArguments, ModelConfig, MultiAdvConfig)
_FIELDS = {item.name: item for section in SECTIONS for item in fields(section) if item.init}

_COUNTS = (
    "generation_batch_size gradient_accumulation_steps lora_r max_completion_length num_generations "
    "num_generations_eval num_iterations per_device_eval_batch_size per_device_train_batch_size steps_per_generation"
)
# TRL checks these only once the model has loaded, at the first step, or never.
_NARROWER: dict[str, Any] = {
    **dict.fromkeys(_COUNTS.split(), Annotated[Whole, Field(gt=0)]),
    **dict.fromkeys(["num_train_epochs", "repetition_penalty", "temperature"], Annotated[Number, Field(gt=0)]),
    **dict.fromkeys(["beta", "learning_rate", "weight_decay"], Annotated[Number, Field(ge=0)]),
    **dict.fromkeys(["lora_dropout", "top_p"], Annotated[Number, Field(ge=0, le=1)]),
    "seed": Annotated[Whole, Field(ge=0, lt=2**32)],
    "importance_sampling_level": Literal["token", "sequence"],
    "vllm_mode": Literal["colocate", "server"],
    "vllm_importance_sampling_mode": Literal["token_truncate", "token_mask", "sequence_truncate", "sequence_mask"],
}
_WIDER = {"resume_from_checkpoint": bool | str | None, "fsdp": bool | str | list[str] | None}
_LOSSES = ("grpo", "dr_grpo", "dapo", "bnpo", "cispo", "sapo", "luspo", "vespo")

# What a recipe can write, in the order tried. Anything typed is also valid text, and lone text makes a list.
_KINDS = (bool, int, float, dict, Mapping, Literal, str, list)
_READ_AS = {int: Whole, float: Number | Annotated[float, Field(ge=float("inf"))], list[float]: list[Number]}

# transformers renamed these. Either spelling sets the one that the installed release reads.
_RENAMED = [(f"gradient_checkpointing{end}", f"activation_checkpointing{end}") for end in ("", "_kwargs")]
_INSTALLED_NAME = {name: new if new in _FIELDS else old for old, new in _RENAMED for name in (old, new)}


def check_settings(values: Mapping[str, Any], places: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Convert each value to its key's type, or list every fault. `places` says where each key was written."""
    settings: dict[str, Any] = {}
    faults = []
    for written, value in values.items():
        key = _INSTALLED_NAME.get(written, written)
        try:
            if key in settings:
                raise ValueError(f"is another name for {key!r}, which is also set")
            settings[key] = _check(key, value)
        except ValueError as error:
            place = f"{places[written]}: " if places and written in places else ""
            faults.append(f"{place}{written!r} {error}" + ("" if str(error).endswith(("?", ".")) else "."))
    if faults:
        raise ValueError("\n".join(faults))
    return settings


def parse_flags(flags: Sequence[str]) -> dict[str, Any]:
    """The settings that command-line flags give, and no defaults, so that they can be laid over a recipe."""
    parser = flag_parser()
    for action in parser._actions:  # noqa: SLF001
        # `check_settings` converts and checks, so that a flag and a key mean the same.
        action.default, action.type, action.choices = argparse.SUPPRESS, None, None
        if action.dest == "resume_from_checkpoint" or _schema().get(action.dest) == bool | None:
            action.nargs, action.const = ("?", True) if action.nargs != 0 else (0, action.const)
    for name in _INSTALLED_NAME.keys() - _FIELDS.keys():
        parser.add_argument(f"--{name}", nargs="?", const=True, default=argparse.SUPPRESS)
    try:
        given, unknown = parser.parse_known_args(list(flags))
    except argparse.ArgumentError as error:
        raise ValueError(str(error)) from error
    if unknown:
        flag = unknown[0].partition("=")[0]
        hint = suggest(flag, [f"--{key}" for key in _schema()]) if flag.startswith("-") else "Flags read --key value."
        raise ValueError(f"Unknown argument {flag!r}. {hint}".strip())
    # A list may come as several words, or as one in YAML.
    values = vars(given).items()
    return check_settings(
        {key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in values}
    )


def flag_parser() -> TrlParser:
    return TrlParser(SECTIONS, usage=argparse.SUPPRESS, add_help=False, allow_abbrev=False, exit_on_error=False)


def is_default(key: str, value: object) -> bool:
    return key in _FIELDS and _FIELDS[key].default == value


def build_section(section: type, settings: Mapping[str, Any]) -> Any:
    return section(**{item.name: settings[item.name] for item in fields(section) if item.name in settings})


@cache
def _schema() -> dict[str, Any]:
    """Each key's annotation."""
    hints = {key: hint for section in SECTIONS for key, hint in get_type_hints(section).items()}
    return {key: _WIDER.get(key, hints[key]) for key in _FIELDS}


def _check(key: str, value: Any) -> Any:
    """`value` as plain data of the key's type. A ValueError's message continues a sentence about the key."""
    if key not in _schema():
        raise ValueError(f"is not a recipe key. {suggest(key, _schema())}".rstrip(". "))
    members = get_args(_schema()[key]) if get_origin(_schema()[key]) in (Union, UnionType) else [_schema()[key]]
    kinds = {get_origin(member) or member: member for member in members}
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    # "none" is a real value of some text keys, such as report_to.
    if NoneType in kinds and (value is None or str(value).lower() in ("null", "null" if str in kinds else "none")):
        return None
    brackets = "{" * bool({dict, Mapping, list[dict]} & {*kinds, *members}) + "[" * (list in kinds)
    if isinstance(value, str) and value.lstrip().startswith(tuple(brackets)):
        value = parse_yaml(value)
    if list in kinds and str not in kinds and not isinstance(value, list | tuple | None):
        value = [value]

    types = _narrowed(key, members) or [_READ_AS.get(kinds[k], kinds[k]) for k in _KINDS if k in kinds]
    if not types:
        raise ValueError("takes a Python object, so a recipe cannot set it")
    errors = []
    for each in types:
        try:
            adapter = TypeAdapter(each, config=ConfigDict(coerce_numbers_to_str=True, use_enum_values=True))
            return adapter.validate_python(value)
        except ValidationError as error:
            errors.append(error.errors()[0])
    raise ValueError(complaint(key, errors, errors[-1]["input"] if isinstance(value, list) else value))


def _narrowed(key: str, members: Sequence[object]) -> list[Any]:
    """The key's type, where that is a range or a choice of names."""
    if choices := (*_LOSSES, *OBJECTIVES) if key == "loss_type" else _FIELDS[key].metadata.get("choices"):
        return [Literal[tuple(choices)]]
    return [_NARROWER[key]] if key in _NARROWER else [member for member in members if isinstance(member, EnumType)]
