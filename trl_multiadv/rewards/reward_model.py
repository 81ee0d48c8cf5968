"""A trained reward model or classifier as a reward."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import SkipValidation

from ..names import suggest
from ..replacing import replaced
from ..validation import Count, Flag, Text, checked
from .base import Reward, make_reward
from .classifier import context_of, load_model, load_tokenizer, outline
from .text import Turns, content_of, messages_of, shown_answer, text_of, whole_characters
from .values import UNSCORED, Scores

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

Encoded = Mapping[str, list[int]]


class _Case(NamedTuple):
    texts: tuple[str, ...]  # One, or a pair.
    prompt: str = ""  # What of the first text is the prompt.
    is_templated: bool = False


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
        max_length: The most tokens that the model reads; by default its context. A long prompt loses its start,
            and a completion that does not fit gets no score.
        batch_size: Texts in one forward pass.
        device: By default that of the training process, or the CPU outside training.
        model_init_kwargs: For `from_pretrained`, such as `dtype`, `revision` or `trust_remote_code`.
        name: The reward's name; by default the last part of `model`.
    """
    model, options = model.rstrip("/"), model_init_kwargs or {}
    name = name or model.rpartition("/")[2]
    bare, tokenizer = outline(model, options), load_tokenizer(model, options)
    config, positions = bare.config, context_of(bare) or tokenizer.model_max_length
    if max_length and not (fewest := tokenizer.num_special_tokens_to_add(pair=True) + 2) <= max_length <= positions:
        raise ValueError(f"max_length must be from {fewest} to {positions}, the model's context, not {max_length}.")
    limit = max_length or min(positions, tokenizer.model_max_length)
    output = _output(label, [str(config.id2label[index]) for index in range(config.num_labels)])
    score = _Model(name, model, options, tokenizer, output, with_prompt, limit, batch_size, device)
    return make_reward(name, score, is_model=True)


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
        model.config.get_text_config().use_cache = False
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
        encoded = {case: self._encode(case) for case in dict.fromkeys(filter(None, cases))}
        self._count_cut(sum(encoded[case][1] for case in cases if case), len(cases), log_metric)
        readable = {case: tokens for case, (tokens, _) in encoded.items() if tokens}
        by_length = sorted(readable, key=lambda case: len(readable[case]["input_ids"]))
        scores: dict[object, float] = {}
        for start in range(0, len(by_length), self.batch_size):
            batch = by_length[start : start + self.batch_size]
            scores.update(zip(batch, self._score([readable[case] for case in batch]).tolist(), strict=True))
        return [scores.get(case, UNSCORED) for case in cases]

    def _case(self, prompt: Turns, completion: Turns) -> _Case | None:
        """None if there is no answer to read. As empty text, it would be harmless to any classifier."""
        if prompt is not None and self.with_prompt and self.tokenizer.chat_template:
            asked = [{"role": "user", **turn} for turn in messages_of(prompt)]
            turns = [*asked, *({"role": "assistant", **turn} for turn in messages_of(completion))]
            whole, start = (str(self.tokenizer.apply_chat_template(each, tokenize=False)) for each in (turns, asked))
            return _Case((whole,), start, True)
        if (answer := shown_answer(text_of(completion))) is None:
            return None
        if prompt is None or not self.with_prompt:
            return _Case((answer,))
        return _Case((start := "\n\n".join(map(content_of, messages_of(prompt))), answer), start)

    def _encode(self, case: _Case) -> tuple[Encoded | None, bool]:
        """The tokens, and whether there were too many. A prompt loses its start, down to a quarter of the limit."""

        def encode(*texts: str, special: bool = not case.is_templated, **cut: Any) -> Encoded:
            # In a batch of one, an empty completion is still the second text of its pair.
            lists = ([whole_characters(text)] for text in texts)
            batch = self.tokenizer(*lists, add_special_tokens=special, verbose=False, **cut)
            return {key: values[0] for key, values in batch.items()}

        whole = encode(*case.texts)
        if (excess := len(whole["input_ids"]) - self.limit) <= 0:
            return whole if whole["input_ids"] else encode(str(self.tokenizer.eos_token)), False
        if excess > len(encode(case.prompt, special=False)["input_ids"]) - self.limit // 4 - 1:
            return None, True
        return encode(*case.texts, truncation="only_first", max_length=self.limit), True

    def _count_cut(self, cut: int, count: int, log_metric: Callable[[str, float], None] | None) -> None:
        if log_metric and count:
            log_metric(f"rewards/{self.name}/truncated", cut / count)
        if cut and not self.has_cut:
            self.has_cut = True
            warnings.warn(
                f"The reward model {self.name!r} reads at most {self.limit} tokens, and {cut} of {count} texts have "
                "more. A prompt loses its start, and a completion that still does not fit gets no score. This is said "
                f"once; rewards/{self.name}/truncated logs the share.",
                stacklevel=2,
            )

    def _score(self, rows: list[Encoded]) -> "Tensor":
        import torch

        model, config = self.model, self.model.config.get_text_config()
        # A decoder is read at the last token that is not its padding. If it has none, any that ends no row will do.
        own = getattr(config, "pad_token_id", None)
        pad = min({*range(len(rows) + 1)} - {row["input_ids"][-1] for row in rows}) if own is None else own
        width = max(len(row["input_ids"]) for row in rows)
        padded = {
            key: [row[key] + [pad * (key == "input_ids")] * (width - len(row[key])) for row in rows] for key in rows[0]
        }
        with torch.inference_mode(), replaced(config, "pad_token_id", pad):
            logits = model(**{key: torch.tensor(each, device=model.device) for key, each in padded.items()}).logits
        logits, kind = logits.float(), model.config.problem_type
        if self.output is None or kind == "regression":
            return logits[:, self.output or 0]
        independent = kind == "multi_label_classification" or logits.size(1) == 1
        return (logits.sigmoid() if independent else logits.softmax(-1))[:, self.output]
