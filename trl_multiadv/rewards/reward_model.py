"""A trained reward model or classifier as a reward."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import SkipValidation

from ..names import suggest
from ..validation import Count, Flag, Text, checked
from .base import Reward, make_reward
from .classifier import load_model, load_tokenizer, outline
from .text import Turns, after_thinking, content_of, messages_of, text_of, whole_characters
from .values import Scores

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

Encoded = Mapping[str, list[int]]


@checked
def reward_model(
    model: Text,
    *,
    label: SkipValidation[str | int | None] = None,
    with_prompt: Flag = True,
    max_length: Count | None = None,
    batch_size: Count = 16,
    device: Text | None = None,
    model_init_kwargs: dict[str, Any] | None = None,
    name: Text | None = None,
) -> Reward:
    """The output of a sequence classifier, or with `label` that label's probability.

    A model with a chat template reads the conversation in it. Any other reads the prompt and the completion as a pair.

    Args:
        model: A hub id or a folder.
        label: The name or index of an output. It is required if the model has several.
        with_prompt: False shows the model only the completion.
        max_length: The most tokens that the model reads; by default its context. Longer text loses its start.
        batch_size: Texts in one forward pass.
        device: By default that of the training process, or the CPU outside training.
        model_init_kwargs: For `from_pretrained`, such as `dtype`, `revision` or `trust_remote_code`.
        name: The reward's name; by default the last part of `model`.
    """
    model, options = model.rstrip("/"), model_init_kwargs or {}
    name = name or model.rpartition("/")[2]
    config, tokenizer = outline(model, options).config, load_tokenizer(model, options)
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or tokenizer.model_max_length
    if max_length and not (fewest := tokenizer.num_special_tokens_to_add(pair=True) + 2) <= max_length <= positions:
        raise ValueError(f"max_length must be from {fewest} to {positions}, the model's context, not {max_length}.")
    limit = max_length or min(positions, tokenizer.model_max_length)
    output = _output(label, [str(config.id2label[index]) for index in range(config.num_labels)])
    return make_reward(name, _Model(name, model, options, tokenizer, output, with_prompt, limit, batch_size, device))


def _output(label: object, labels: list[str]) -> int | None:
    if label is None:
        if len(labels) > 1:
            raise ValueError(f"The model has {len(labels)} labels. Choose one with `label`: {', '.join(labels[:20])}.")
        return None
    for names in (labels, [each.casefold() for each in labels], list(map(str, range(len(labels))))):
        for spelling in (str(label), str(label).casefold()):
            if spelling in names:
                return names.index(spelling)
    raise ValueError(f"The model has no label {label!r}. {suggest(str(label), labels)}")


@dataclass(repr=False, eq=False)
class _Model:
    name: str
    source: str
    options: dict[str, Any]
    tokenizer: "PreTrainedTokenizerBase"
    output: int | None
    with_prompt: bool
    limit: int
    batch_size: int
    device: str | None
    has_cut: bool = field(default=False, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "model"}

    @cached_property
    def model(self) -> "PreTrainedModel":
        """Loaded at the first batch, when the process has its device."""
        model = load_model(self.source, self.options, self.device)
        model.config.get_text_config().pad_token_id = self.tokenizer.pad_token_id  # It scores the last other token.
        return model

    def __call__(
        self,
        /,
        prompts: Sequence[Turns] | None,
        completions: Sequence[Turns],
        log_metric: Callable[[str, float], None] | None = None,
        **_: Any,
    ) -> Scores:
        cases = list(map(self._case, prompts or [None] * len(completions), completions))
        encoded = {case: self._encode(*case) for case in dict.fromkeys(cases)}
        self._count_cut(sum(encoded[case][1] for case in cases), len(cases), log_metric)
        by_length = sorted(encoded, key=lambda case: len(encoded[case][0]["input_ids"]))
        scores: dict[object, float] = {}
        for start in range(0, len(by_length), self.batch_size):
            batch = by_length[start : start + self.batch_size]
            scores.update(zip(batch, self._score([encoded[case][0] for case in batch]).tolist(), strict=True))
        return [scores[case] for case in cases]

    def _case(self, prompt: Turns, completion: Turns) -> tuple[bool, tuple[str, ...]]:
        """Whether the tokenizer adds its special tokens, and one text or a pair."""
        answer = after_thinking(text_of(completion))
        if prompt is None or not self.with_prompt:
            return True, (answer,)
        if not self.tokenizer.chat_template:
            return True, ("\n\n".join(map(content_of, messages_of(prompt))), answer)
        # The rest is what TRL shows a reward model.
        if isinstance(prompt, str):
            return False, (prompt + str(completion),)
        turns = [{"role": "assistant", **turn} for turn in (*messages_of(prompt), *messages_of(completion))]
        return False, (str(self.tokenizer.apply_chat_template(turns, tokenize=False)),)

    def _encode(self, special: bool, texts: tuple[str, ...]) -> tuple[Encoded, bool]:
        """The tokens, and whether any were cut."""

        def encode(**cut: Any) -> Encoded:
            # In a batch of one, an empty completion is still the second text of its pair.
            batch = self.tokenizer(*([whole_characters(text)] for text in texts), add_special_tokens=special, **cut)
            return {key: values[0] for key, values in batch.items()}

        whole = encode(verbose=False)
        if not whole["input_ids"]:
            return self._encode(False, (str(self.tokenizer.pad_token),))
        is_long = len(whole["input_ids"]) > self.limit
        return encode(truncation=True, max_length=self.limit) if is_long else whole, is_long

    def _count_cut(self, cut: int, count: int, log_metric: Callable[[str, float], None] | None) -> None:
        if log_metric and count:
            log_metric(f"rewards/{self.name}/truncated", cut / count)
        if cut and not self.has_cut:
            self.has_cut = True
            warnings.warn(
                f"The reward model {self.name!r} reads at most {self.limit} tokens, so {cut} of {count} texts lost "
                f"their start. This is said once; rewards/{self.name}/truncated logs the share.",
                stacklevel=2,
            )

    def _score(self, rows: list[Encoded]) -> "Tensor":
        import torch

        model = self.model
        with torch.inference_mode():
            logits = model(**self.tokenizer.pad(list(map(dict, rows)), return_tensors="pt").to(model.device)).logits
        logits, kind = logits.float(), model.config.problem_type
        if self.output is None or kind == "regression":
            return logits[:, self.output or 0]
        independent = kind == "multi_label_classification" or logits.size(1) == 1
        return (logits.sigmoid() if independent else logits.softmax(-1))[:, self.output]
