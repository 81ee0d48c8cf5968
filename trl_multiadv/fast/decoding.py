"""A decoding loop for `generate` that runs each distinct prompt once and drops rows as they finish."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from .attention import Kernel, model_inputs
from .cache import Kind, Layout, Store
from .fusion import fused, observed
from .graphs import Repeat
from .packing import Packing, find_groups
from .recurrent import Mixer, State, rows_of
from .step import Step

GROWTH = 32  # Steps of room that the cache gains at a time. Its groups are chosen afresh each time.
COSTLY_GROWTH = 128  # The same where each growth costs a new capture.
COPYING_PAYS = 32  # With a limit of at least this many new tokens, the weights are copied to join them.
LOOK_EVERY = 8  # Steps between looks at which rows have finished, on a device that the host would have to wait for.


class Decoder:
    """Next-token logits for left-padded prompts. `logits` is [live rows, vocabulary], until the next step.

    A step reads nothing back from the model's device. `limit` is the most steps that will be taken, if known.
    With `repeat`, a finished row stays in the step until the cache grows, so that no shape changes in between.
    """

    _live: Tensor  # Which of the step's rows have not finished.

    def __init__(
        self, model: PreTrainedModel, ids: Tensor, mask: Tensor, limit: int | None = None, repeat: Repeat | None = None
    ) -> None:
        self._model, self._limit, self._repeat, self._steps = model, limit, repeat, 0
        self._holds_shape = repeat is not None
        groups, first = find_groups(ids, mask)
        ids, mask = ids[first], mask[first].bool()
        self._positions = mask.sum(dim=1)[groups, None]
        self._groups, self._lengths = groups.cpu(), self._positions[:, 0].to("cpu", copy=True)
        self._end = self._next_end()
        self._layouts: dict[Kind, Layout] = {}
        self._stores: list[tuple[Kind, Store]] = []
        self._states: list[State] = []
        self._sources: dict[Kind, Tensor] = {}
        self._prompts = Packing(ids, mask, mask.cumsum(1) - 1, ids.size(1) - 1)
        inputs = model_inputs(self, self._prompts.ids, self._prompts.positions)
        # The prompts' last tokens end the sequence. Given `logits_to_keep`, some models cut queries before attention.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0][:, -len(first) :]):
            logits = model(**inputs).logits[0, -len(first) :]
        self.logits = logits.to(ids.device)[groups]
        del self._prompts
        self._make_step()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        """The prompts' attention, which fills the cache."""
        kind, prompts = Kind(key.size(1), query.size(1) // key.size(1), kernel.window, key.device), self._prompts
        if kind not in self._layouts:
            layout = self._layouts[kind] = Layout(kind, self._groups, self._lengths, 0, self._end)
            self._sources[kind] = layout.sources(lambda rows, times: prompts.rows[self._groups[rows], times])
        store = Store(key.transpose(0, 2), value.transpose(0, 2), self._sources[kind], self._layouts[kind])
        self._stores.append((kind, store))
        return prompts.attend(query, key, value, kernel)

    def recur(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        output, state = self._prompts.read(mixer, hidden, self._groups)
        self._states.append(state)
        return output

    @torch.inference_mode()
    def step(self, tokens: Tensor) -> None:
        """Append one token to each live row."""
        if self._steps == self._end:
            self._grow()
        self._tokens.index_copy_(0, self._live, tokens[:, None])
        logits = next(self._outputs)
        self.logits = logits if len(self._live) == len(logits) else logits[self._live.to(logits.device)]
        self._steps += 1

    def keep(self, rows: Tensor) -> None:
        """Drop the live rows for which `rows` is false. Their columns go when the cache next grows."""
        self._live = self._live[rows]
        if not self._holds_shape:
            self._drop_finished()
            self._make_step()

    def _make_step(self) -> None:
        self._tokens = torch.zeros_like(self._positions)
        self._live = torch.arange(len(self._tokens), device=self._tokens.device)
        step = Step(self._model, self._tokens, self._positions, self._layouts, self._stores, self._states)
        steps = self._end - self._steps
        self._outputs = self._repeat(step) if self._repeat else (step() for _ in range(steps))

    def _drop_finished(self) -> None:
        if len(self._live) < len(self._positions):
            self._positions, rows = self._positions[self._live], self._live.cpu()
            self._groups, self._lengths = self._groups[rows], self._lengths[rows]
            for layout in self._layouts.values():
                layout.keep(rows, self._steps)
            for layer, state in enumerate(self._states):
                self._states[layer] = rows_of([state], self._live)

    def _next_end(self) -> int:
        growth = COSTLY_GROWTH if self._holds_shape else GROWTH
        return self._steps + (growth if self._limit is None else max(min(growth, self._limit - self._steps), 1))

    def _grow(self) -> None:
        del self._outputs  # A graph holds the old cache.
        self._drop_finished()
        self._end = self._next_end()
        for kind, old in self._layouts.items():
            layout = self._layouts[kind] = Layout(kind, self._groups, self._lengths, self._steps, self._end)
            self._sources[kind] = layout.sources(old.place)
        for layer, (kind, store) in enumerate(self._stores):  # One at a time, so that the cache is never held twice.
            self._stores[layer] = kind, Store(store.keys, store.values, self._sources[kind], self._layouts[kind])
        self._make_step()


@contextmanager
def decoder_for(
    model: PreTrainedModel, ids: Tensor, mask: Tensor, limit: int, copying: bool, repeat: Repeat | None = None
) -> Iterator[Decoder]:
    """A decoder, and a model prepared for steps of few tokens. The prompts' pass shows which layers can be fused."""
    with observed(model) as findings:
        decoder = Decoder(model, ids, mask, limit, repeat)
    # In a graph, a call costs too little to be worth a second copy of the weights.
    with fused(findings, copying and repeat is None):
        yield decoder


def copying_pays(ids: Tensor, config: GenerationConfig) -> bool:
    return config.max_length - ids.size(1) >= COPYING_PAYS


def look_every(device: torch.device) -> int:
    return 1 if device.type == "cpu" else LOOK_EVERY


def draw(scores: Tensor) -> Tensor:
    """Sample one token per row from the softmax of `scores`."""
    probabilities = scores.softmax(dim=-1)
    if not scores.is_cpu:
        return torch.multinomial(probabilities, 1)[:, 0]
    # torch.multinomial draws a random number for every word of the vocabulary, which is slow on a CPU.
    cumulative = probabilities.cumsum(dim=-1, dtype=torch.float64)
    total = cumulative[:, -1:]
    if not total.isfinite().all():
        raise RuntimeError("The model's next-token probabilities contain inf or NaN, so nothing can be sampled.")
    return torch.searchsorted(cumulative, (1 - torch.rand_like(total)) * total)[:, 0]


def decode(
    model: PreTrainedModel,
    ids: Tensor,
    mask: Tensor,
    logits_processor: LogitsProcessorList,
    stopping_criteria: StoppingCriteriaList,
    config: GenerationConfig,
    repeat: Repeat | None = None,
) -> Tensor:
    """The prompts followed by their completions, padded as `generate` pads them."""
    width, padding = ids.size(1), config.pad_token_id or 0
    limit, interval = config.max_length - width, look_every(ids.device)
    live, lengths = torch.arange(len(ids), device=ids.device), ids.new_zeros(len(ids))
    going = torch.ones_like(live, dtype=torch.bool)
    with decoder_for(model, ids, mask, limit - 1, copying_pays(ids, config), repeat) as decoder:
        while True:
            # Processors and criteria may hold state for each row, so they go on seeing the finished ones.
            logits = decoder.logits.to(ids.device, torch.float32, copy=True)
            if len(live) == len(ids):
                scores = logits_processor(ids, logits)
            else:
                scores = logits.new_zeros(len(ids), logits.size(1)).index_copy_(0, live, logits)
                scores = logits_processor(ids, scores)[live]
            tokens = (draw(scores) if config.do_sample else scores.argmax(dim=-1)).where(going, padding)
            ids = torch.cat([ids, ids.new_full((len(ids), 1), padding).index_copy_(0, live, tokens[:, None])], dim=1)
            lengths.index_add_(0, live, going.long())
            going = going & ~stopping_criteria(ids, None)[live]
            count = ids.size(1) - width
            if (count % interval == 0 or count >= limit) and not going.all():
                if not going.any():
                    return ids[:, : width + int(lengths.max())]
                decoder.keep(going)
                live, tokens, going = live[going], tokens[going], going[going]
            decoder.step(tokens)
