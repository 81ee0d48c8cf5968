"""Find the splits of a file, a folder or a hub dataset."""

import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import datasets

from trl_multiadv.data.files import file_kind, read_file
from trl_multiadv.data.table import Table
from trl_multiadv.names import suggest

# Each split is read only when it is called. A source that is one table has the single split WHOLE.
Splits = dict[str, Callable[[], Table]]
WHOLE = ""

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


def open_source(name: str, config: str | None, literal: Collection[str], base: Path | None) -> Splits:
    """A relative path is sought in the working folder, then in `base`; a name that is no path, on the hub."""
    places = list(
        dict.fromkeys(place.absolute() for place in [Path(name).expanduser(), *([base / name] if base else [])])
    )
    path = next((place for place in places if place.exists()), None)
    if path is not None:
        return _open_folder(path, config, literal) if path.is_dir() else {WHOLE: partial(read_file, path, literal)}
    siblings = [entry.name for place in places if place.parent.is_dir() for entry in place.parent.iterdir()]
    missing = f"There is no file or folder at {' or '.join(map(str, places))}."
    if file_kind(Path(name)) or not _HUB_ID.fullmatch(name):
        raise ValueError(
            f"{missing} {suggest(Path(name).name, filter(lambda entry: file_kind(Path(entry)), siblings))}".strip()
        )
    return _through_datasets(partial(datasets.load_dataset, name, config), name, f"{missing} On the hub: ")


def _open_folder(folder: Path, config: str | None, literal: Collection[str]) -> Splits:
    if (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file():
        return _through_datasets(partial(datasets.load_from_disk, str(folder)), str(folder))
    files = sorted(path for path in folder.iterdir() if file_kind(path) and not path.name.startswith("."))
    by_split: dict[str, list[Path]] = {}
    for path in files:
        by_split.setdefault(re.sub(r"[-_]\d+(-of-\d+)?$", "", path.name.split(".")[0].lower()), []).append(path)
    if config or not files:  # A copy of a hub repository, whose card says where its files are.
        return _through_datasets(partial(datasets.load_dataset, str(folder), config), str(folder))
    return {split: partial(_read_shards, paths, literal) for split, paths in by_split.items()}


def _read_shards(paths: list[Path], literal: Collection[str]) -> Table:
    if len(paths) == 1:
        return read_file(paths[0], literal)
    name = f"{paths[0]} to {paths[-1].name}"
    if len({file_kind(path) for path in paths}) > 1:
        raise ValueError(f"{name} are one split in several formats. Name the file to read.")
    if file_kind(paths[0]) == ".parquet":
        return _through_datasets(partial(datasets.Dataset.from_parquet, list(map(str, paths))), name)[WHOLE]()
    return Table.from_rows([row for path in paths for row in read_file(path, literal).dataset], name)


def _through_datasets(load: Callable[[], object], name: str, context: str = "") -> Splits:
    try:
        loaded = load()
    except Exception as error:  # The hub client, the file system and Arrow each raise their own kinds.
        raise ValueError(f"Cannot load the dataset {name!r}. {context}{error}") from error
    if isinstance(loaded, dict):
        return {str(split): partial(Table.from_dataset, rows, f"{name} ({split})") for split, rows in loaded.items()}
    return {WHOLE: partial(Table.from_dataset, loaded, name)}
