"""A recipe's `tools`, `environment` and `conversation`, with the checks that can be made before the model loads."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import DocstringParsingException, TypeHintParsingException, get_json_schema
from trl.chat_template_utils import add_response_schema, supports_tool_calling

from ...combinations import F, refuse_clashes
from ...conversations import openenv, simulated_user
from ...conversations.protocol import Factory, check_partner
from ...names import import_callable
from ...rewards.inspection import name_of
from ...trainer.for_recipes import AlreadyScored
from ...validation import errors_about, refuse_unknown


@dataclass(frozen=True)
class Agent:
    tools: list[Callable[..., Any]]
    factory: Callable[[], object] | None
    kind: Any
    """The class of the environments that `factory` makes, or None."""
    conversation: Factory | None = None

    def __bool__(self) -> bool:
        return bool(self.tools or self.factory or self.conversation)

    @property
    def reads_rows(self) -> bool:
        """Whether any column can add to the prompt."""
        return bool(self.factory or self.conversation)

    def trainer_arguments(self) -> dict[str, Any]:
        environment = self.factory and AlreadyScored(self.factory)
        return {"tools": self.tools or None, "environment_factory": environment, "conversation": self.conversation}

    def check_columns(self, columns: Collection[str]) -> None:
        if self.conversation:
            check_partner(self.conversation, columns)
        if self.kind:
            try:
                inspect.signature(self.kind.reset).bind(None, **dict.fromkeys(columns))
            except TypeError as error:
                raise ValueError(
                    f"{self.kind.__name__}.reset is given each column by name ({', '.join(columns)}), and cannot take "
                    f"them: {error}. Name those that it reads, and accept the rest as **kwargs."
                ) from None

    def check_tokenizer(self, tokenizer: Any, model: str) -> None:
        if self.conversation:
            return
        remedy = "Take a model that is trained to call tools, such as Qwen3."
        if not supports_tool_calling(tokenizer):
            raise ValueError(f"The chat template of {model} does not write tool calls and their results. {remedy}")
        parses = any(getattr(tokenizer, name, None) for name in ("response_template", "response_schema"))
        if not parses and (self.tools or _methods(self.kind)):
            try:
                add_response_schema(tokenizer)
            except ValueError:
                raise ValueError(
                    f"TRL cannot read the tool calls of {model}: it does not know the chat template, and the "
                    f"tokenizer has no response_template. {remedy}"
                ) from None


def build_agent(settings: Mapping[str, Any], base: Path) -> Agent:
    with errors_about("tools"):
        tools = [import_callable(reference, base) for reference in settings.get("tools") or []]
    factory = kind = None
    if reference := settings.get("environment"):
        with errors_about("environment"):
            factory = import_callable(reference, base)
        try:
            inspect.signature(factory).bind()
        except TypeError as error:
            raise ValueError(f"environment: {reference} must be callable without arguments: {error}.") from None
        kind = factory if isinstance(factory, type) else type(factory())
        if not inspect.isfunction(getattr(kind, "reset", None)):
            raise ValueError(f"environment: {kind.__name__} needs a method `reset(self, **row)`.")

    methods = _methods(kind)
    for tool in tools:
        _check_schema(tool, f"tools: {name_of(tool)}", "")
    for method in methods:
        _check_schema(method, f"environment: {method.__qualname__}", " If it is not a tool, begin its name with _.")
    if twice := [name for name, count in Counter(map(name_of, tools + methods)).items() if count > 1]:
        raise ValueError(f"Two tools are named {twice[0]!r}, so the model could call only one. Rename the other.")
    refuse_clashes({F.AGENT: bool(tools or factory), F.PLAIN_PROMPTS: settings.get("prompt_format") == "plain"})
    with errors_about("conversation"):
        return Agent(tools, factory, kind, _conversation(settings.get("conversation"), base))


def _conversation(given: str | dict[str, Any] | None, base: Path) -> Factory | None:
    if not isinstance(given, dict):
        return import_callable(given, base) if given else None
    options = dict(given)
    if url := options.pop("openenv", None):
        refuse_unknown(options, list(inspect.signature(openenv).parameters)[1:])
        return openenv(url, **options)
    if not isinstance(user := options.pop("user", None), str):
        raise ValueError("Give file.py:Class, {user: URL or file.py:function, prompt: ...} or {openenv: URL}.")
    refuse_unknown(options, inspect.signature(simulated_user).parameters)
    return simulated_user(user if "://" in user else import_callable(user, base), **options)


def _methods(kind: type | None) -> list[Callable[..., Any]]:
    """Those that TRL offers to the model."""
    members = inspect.getmembers(kind, inspect.isfunction)
    return [method for name, method in members if name not in ("reset", "get_reward") and not name.startswith("_")]


def _check_schema(tool: Callable[..., Any], label: str, advice: str) -> None:
    if not inspect.isfunction(tool) and not inspect.ismethod(tool):
        raise ValueError(f"{label} is not a function. A class whose methods are tools goes under `environment`.")
    try:
        get_json_schema(tool)
    except (DocstringParsingException, TypeHintParsingException) as error:
        raise ValueError(
            f"{label} cannot be described to the model: {str(error).rstrip('.!')}. A tool needs type hints, and a "
            f"docstring with each argument under `Args:`.{advice}"
        ) from None
