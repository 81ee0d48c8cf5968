"""Find a recipe and read its YAML."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from ...names import suggest

_PACKAGE = Path(__file__).resolve().parents[2]

# What pasting from a web page or a chat leaves behind, on the line where parsing fails or the one before.
_HINTS = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "There is a non-breaking space on this line or the one before. Type a plain one.",
    "```": "Remove the Markdown fence.",
}


def bundled_recipes() -> dict[str, Path]:
    """The recipes that ship with the package, by name: the checkout's if this is one, else the wheel's copies."""
    checkout = _PACKAGE.parent / "recipes"
    is_checkout = (_PACKAGE.parent / "pyproject.toml").is_file() and (checkout / "quickstart.yaml").is_file()
    folder = checkout if is_checkout else _PACKAGE / "bundled_recipes"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_recipe(config: str | Path) -> Path:
    """A file, or else the bundled recipe of that name."""
    path, bundled = Path(config).expanduser(), bundled_recipes()
    if path.exists() and not path.is_dir():
        return path
    if (name := str(config).removesuffix(".yaml")) in bundled:
        return bundled[name]
    if path.is_dir():
        raise ValueError(f"{config} is a folder. A recipe is a YAML file, or one of: {', '.join(bundled)}.")
    raise ValueError(f"There is no file {config}, and no bundled recipe of that name. {suggest(path.stem, bundled)}")


def beside(base: Path, name: str) -> str:
    """`name` as a path: from the working directory, else from the recipe's folder. A hub id passes unchanged."""
    name = os.path.expanduser(name)
    return str(base / name) if not os.path.exists(name) and os.path.exists(base / name) else name


def read_recipe(path: Path) -> tuple[dict[str, Any], dict[str, int]]:
    """A recipe's values, and the line of each key.

    A top-level scalar stays as written, like the value of a flag, until its key's type is known. YAML's own guesses
    would make `save_strategy: no` a boolean and `model_revision: 0123456` an octal number.
    """
    try:
        loader = _Loader(path.read_bytes())
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode) or not root.value:
            raise ValueError(f"{path} must hold `key: value` lines, such as `model_name_or_path: ...`.")
        values = {str(key): value for key, value in loader.construct_mapping(root, deep=True).items()}
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(filter(None, [error.context, error.problem]))
        line = (mark.buffer or "").split("\n")[max(mark.line - 1, 0) : mark.line + 1] if mark else []
        hint = next((f" {hint}" for text, hint in _HINTS.items() if text in "".join(line)), "")
        raise ValueError(f"{path}, line {mark.line + 1 if mark else 1}: {problem}.{hint}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{path} cannot be read as text at byte {error.position}. Save it as UTF-8.") from error
    for key, node in root.value:
        if isinstance(node, yaml.ScalarNode) and values.get(key.value) is not None:
            values[key.value] = node.value
    return values, {key.value: key.start_mark.line + 1 for key, _ in root.value}


def parse_yaml(text: str) -> Any:
    """A mapping or list given on the command line, as YAML or JSON."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"is not valid YAML or JSON: {getattr(error, 'problem', error)}") from error


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, reads `5e-4` as a number, and leaves dates as text."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in lines:
                    problem = f"{key.value!r} is already set on line {lines[key.value]}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
