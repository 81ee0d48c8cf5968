"""A decoding loop for `generate` that runs each distinct prompt once and drops rows as they finish."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel

from .attention import Kernel, additive, model_inputs
from .packing import Packing, find_groups, take

GROWTH = 32  # Steps of room that a cache gains at a time.


@dataclass
class _Cache:
    """One layer's keys and values, [lanes, heads, capacity, features], of which `used` columns are filled."""

    keys: Tensor
    values: Tensor
    used: int

    def append(self, keys: Tensor, values: Tensor, window: int | None) -> tuple[Tensor, Tensor]:
        seats = keys.size(2)
        if self.used + seats > self.keys.size(2):
            start = max(self.used - window, 0) if window and seats == 1 else 0
            room = (0, 0, 0, GROWTH * seats)
            self.keys = F.pad(self.keys[:, :, start : self.used], room).contiguous()
            self.values = F.pad(self.values[:, :, start : self.used], room).contiguous()
            self.used -= start
        self.keys.narrow(2, self.used, seats).copy_(keys)
        self.values.narrow(2, self.used, seats).copy_(values)
        self.used += seats
        return self.keys.narrow(2, 0, self.used), self.values.narrow(2, 0, self.used)


class Decoder:
    """Next-token logits for left-padded prompts. `logits` is [live rows, vocabulary].

    Rows with the same prompt sit in the seats of one lane. A lane's cache holds the prompt once, then one column per
    seat for each step; a mask hides the other seats. Reading the prompt once pays while it is longer than the
    completions. After that, every row moves to a lane of its own.
    """

    def __init__(self, model: PreTrainedModel, ids: Tensor, mask: Tensor) -> None:
        self._model = model
        self._lane, first = find_groups(ids, mask)
        ids, mask = ids[first], mask[first].bool()
        lengths = mask.sum(dim=1)
        self._positions = lengths[self._lane, None]
        self._prompt_mask = mask[:, -int(lengths.max()) :]
        self._seat = F.one_hot(self._lane).cumsum(0).gather(1, self._lane[:, None])[:, 0] - 1
        self._seats = int(self._seat.max()) + 1
        self._steps = 0
        self._caches: list[_Cache] = []
        self._prompts: Packing | None = Packing(ids, mask, mask.cumsum(1) - 1, ids.size(1) - 1)
        inputs = model_inputs(self, self._prompts.ids, self._prompts.positions)
        # The prompts' last tokens end the sequence. Given `logits_to_keep`, some models cut queries before attention.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0][:, -len(first) :]):
            logits = model(**inputs).logits[0, -len(first) :]
        self.logits = logits.to(ids.device)[self._lane]
        self._prompts = None
        self._locate()

    @torch.inference_mode()
    def step(self, tokens: Tensor) -> None:
        """Append one token to each live row."""
        if self._seats > 1 and self._steps >= self._prompt_mask.size(1):
            self._separate()
        self._steps += 1
        self._layers = iter(self._caches)
        self._masks: dict[tuple, Tensor | None] = {}
        self.logits = self._model(**model_inputs(self, tokens[:, None], self._positions)).logits[:, -1]
        self._positions = self._positions + 1

    def keep(self, rows: Tensor) -> None:
        """Drop the live rows for which `rows` is false."""
        self._positions, self._seat = self._positions[rows], self._seat[rows]
        lanes, self._lane = self._lane[rows].unique(return_inverse=True)
        if len(lanes) < len(self._prompt_mask):
            self._prompt_mask = self._prompt_mask[lanes]
            for cache in self._caches:
                index = lanes.to(cache.keys.device)
                cache.keys, cache.values = cache.keys[index], cache.values[index]
        self._locate()

    def attend(self, query: Tensor, key: Tensor, value: Tensor, kernel: Kernel) -> Tensor:
        if self._prompts is not None:
            rows = self._prompts.rows
            self._caches.append(_Cache(take(key, rows), take(value, rows), rows.size(1)))
            return self._prompts.attend(query, key, value, kernel)
        heads, key_heads = query.size(1), key.size(1)
        keys, values = next(self._layers).append(self._seated(key), self._seated(value), kernel.window)
        # The query heads that share a key head become extra queries, so each key is read once.
        repeats = heads // key_heads
        queries = self._seated(query.reshape(len(query), key_heads, repeats, -1))
        output = kernel(queries, keys, values, self._mask(keys.size(2), repeats, kernel.window, query))
        output = output.unflatten(2, (self._seats, repeats)).transpose(1, 2).reshape(-1, 1, heads, value.size(-1))
        return output if self._slots is None else output[self._slots.to(output.device)]

    def _locate(self) -> None:
        slots, count = self._lane * self._seats + self._seat, len(self._prompt_mask) * self._seats
        self._slots = None if slots.tolist() == list(range(count)) else slots
        # An empty seat repeats row 0. No other seat sees it, and its output is dropped.
        self._occupants = slots.new_zeros(count).scatter_(0, slots, torch.arange(len(slots), device=slots.device))
        self._padded = not self._prompt_mask.all()

    def _seated(self, states: Tensor) -> Tensor:
        """[rows, heads, n, features] -> [lanes, heads, seats * n, features]."""
        if self._slots is not None:
            states = states[self._occupants.to(states.device)]
        return states if self._seats == 1 else states.unflatten(0, (-1, self._seats)).transpose(1, 2).flatten(2, 3)

    def _mask(self, columns: int, repeats: int, window: int | None, like: Tensor) -> Tensor | None:
        if self._seats == 1 and not self._padded and not window:
            return None
        name = (columns, repeats, window, like.device, like.dtype)
        if name not in self._masks:
            lanes, width = self._prompt_mask.shape
            own = torch.eye(self._seats, dtype=torch.bool, device=self._lane.device).repeat(lanes, 1, self._steps)
            visible = torch.cat([self._prompt_mask[:, None].expand(-1, self._seats, -1), own], dim=2)
            if window:
                expired = max(width + self._steps - window, 0)
                visible[..., : expired + max(expired - width, 0) * (self._seats - 1)] = False
            self._masks[name] = additive(visible[:, None, :, -columns:].repeat_interleave(repeats, dim=2), like)
        return self._masks[name]

    def _separate(self) -> None:
        width = self._prompt_mask.size(1)

        def own(states: Tensor, used: int) -> Tensor:
            lane, seat = self._lane.to(states.device), self._seat.to(states.device)
            steps = states[:, :, width:used].unflatten(2, (self._steps, self._seats))
            return torch.cat([states[lane, :, :width], steps[lane, :, :, seat]], dim=2)

        for cache in self._caches:
            cache.keys, cache.values = own(cache.keys, cache.used), own(cache.values, cache.used)
            cache.used = width + self._steps
        self._prompt_mask = self._prompt_mask[self._lane]
        self._lane = torch.arange(len(self._lane), device=self._lane.device)
        self._seat, self._seats = torch.zeros_like(self._lane), 1
        self._locate()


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
    logits_processor: Any,
    stopping_criteria: Any,
    config: GenerationConfig,
) -> Tensor:
    """The prompts followed by their completions, padded as `generate` pads them."""
    decoder = Decoder(model, ids, mask)
    live = torch.arange(len(ids), device=ids.device)
    while True:
        # Processors and criteria may hold state for each row, so they go on seeing the finished ones.
        logits = decoder.logits.to(ids.device, torch.float32, copy=True)
        if len(live) < len(ids):
            logits = logits.new_zeros(len(ids), logits.size(1)).index_copy_(0, live, logits)
        scores = logits_processor(ids, logits)[live]
        tokens = draw(scores) if config.do_sample else scores.argmax(dim=-1)
        ids = F.pad(ids, (0, 1), value=config.pad_token_id or 0)
        ids[live, -1] = tokens
        going = ~stopping_criteria(ids, None)[live]
        if not going.all():
            if not going.any():
                return ids
            live, tokens = live[going], tokens[going]
            decoder.keep(going)
        decoder.step(tokens)
