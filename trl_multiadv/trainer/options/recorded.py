"""Check a dump of rollouts against the rewards, the dataset and the run's folder."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path

from datasets import Dataset
from transformers import PreTrainedModel
from trl import GRPOConfig, GRPOTrainer

from ...data.recorded.dump import Dump, open_dump
from ...data.recorded.layouts import find_files
from ...names import suggest
from ...rewards.spec import RewardSpec
from ...runs import reward_log
from ..attach.adapter import built_in_memory, dataset_columns, dataset_of
from ..sources.recorded.stored import lacking_columns


def check_recorded(specs: Sequence[RewardSpec], args: GRPOConfig | None, dataset: object) -> object:
    """Check the dump, if there is one, against the trainer's arguments. Returns a dataset that TRL can start with."""
    if args is None or not (path := getattr(args, "recorded_rollouts", None)):
        return dataset
    if not isinstance(dataset, Dataset | None):
        raise ValueError("recorded_rollouts looks prompts up in train_dataset, so that must be a Dataset, or left out.")
    _refuse_overwriting(Path(path).expanduser(), Path(str(args.output_dir)).expanduser().resolve())
    dump = open_dump(path)
    columns = dataset_columns(dataset)
    for column, reader in lacking_columns(dump, specs, getattr(args, "task_column", None)).items():
        if column not in columns:
            raise ValueError(
                f"{reader} needs the column {column!r}, which {dump.name} does not have. Give a dataset with that "
                f"column and the same prompts. {suggest(column, [*dump.columns, *columns])} "
                f"A reward's stored scores are used if it is named: {', '.join(dump.score_names) or '(none)'}."
            )
    return blank_dataset(dump) if dataset is None else dataset


def check_reference(
    model: object, args: GRPOConfig | None, more: Sequence[object], keywords: Mapping[str, object]
) -> None:
    """Without an adapter to switch off, TRL loads the reference model from where the model came from."""
    if not getattr(args, "recorded_rollouts", None) or not isinstance(model, PreTrainedModel):
        return
    given = inspect.signature(GRPOTrainer).bind_partial(model, None, args, None, *more).arguments | dict(keywords)
    if built_in_memory(model) and given.get("peft_config") is None:
        raise ValueError(
            "recorded_rollouts needs a reference model, which TRL loads from the model's folder, and this model was "
            "built in memory. Save it with save_pretrained and pass that folder, or give a peft_config."
        )


def blank_dataset(dump: Dump) -> Dataset:
    """From its first row's kind of prompt, TRL tells whether the end of a turn ends a completion."""
    return dataset_of([[{"role": "user", "content": ""}] if isinstance(dump.prompt(0), list) else None])


def _refuse_overwriting(path: Path, output: Path) -> None:
    for file in map(Path.resolve, find_files(path, with_text=True)):
        if output == path.resolve() or file == output / reward_log.FILE_NAME or file.parent == output / "completions":
            raise ValueError(
                f"output_dir {output} holds the recorded rollouts, which this run's own logs would replace. "
                "Choose another output_dir."
            )
