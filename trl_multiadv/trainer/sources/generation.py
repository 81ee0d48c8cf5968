"""Let TRL generate and score, and keep the rewards and lengths that it would throw away."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from accelerate.utils import gather_object
from torch import Tensor

from ...conversations.protocol import Factory
from ...credentials import masked
from ...data.task_rows import task_name
from ...fast.logprobs import LogProbs
from ...rewards.text import Turns, content_of, messages_of
from ..attach.adapter import SamplingView, Tokenized, moved
from ..attach.media import with_usable_images
from ..attach.prefill import Prefill
from ..attach.stop_strings import StopStrings
from ..prompts.context import Context
from ..rollout import Inputs, Rollout
from ..setup import Setup
from .conversations import Conversations
from .judges import Judges
from .reference import kl_of
from .row_prompts import RowPrompts
from .rows import gather_indices, gather_tasks, unnumbered
from .scoring import BatchScores, Scoring
from .tags import with_tags
from .turns import count_turns, gather_turns
from .unknown import with_unknowns


class Generation:
    def __init__(
        self, trl: SamplingView, setup: Setup, warn: Callable[[str], None], logprobs: Callable[..., LogProbs]
    ) -> None:
        self._logprobs = logprobs
        self._trl, self._specs, self._task_column, self._warn = trl, setup.rewards, setup.options.task_column, warn
        self._setup, self.scoring = setup, Scoring(trl, setup.rewards, self._task_column)
        self.stops, self._prefill = StopStrings(trl), Prefill(trl, warn)
        self._context = Context(trl.model_config, trl.args)
        self._row_prompts, self.judges = RowPrompts(trl), Judges(trl, setup.rewards, warn)
        self._prompts: list[list[int]] = []
        self._tool_masks: list[list[int]] | None = None
        self._lengths: Tensor | None = None
        self._scores: BatchScores | None = None
        self._conversations: Conversations | None = None

    def converse_with(self, factory: Factory) -> None:
        self._conversations = self._trl.rollout_func = Conversations(
            self._trl, factory, self._setup.options, self._row_prompts.template, self.tokenize, self._is_finished
        )

    def rollouts(self, inputs: Inputs, weights: Tensor) -> tuple[Rollout, list[Rollout]]:
        rollout = self.roll_out(inputs)
        return rollout, [rollout]

    def roll_out(self, inputs: Inputs) -> Rollout:
        trl = self._trl
        size = trl.num_generations if trl.training else trl.num_generations_eval
        indices, inputs = gather_indices(inputs), unnumbered(inputs)
        self._row_prompts.begin(inputs)
        if self._conversations:
            self._conversations.rows, inputs = inputs, list(map(dict, inputs))  # TRL adds to its rows.
        batch, table = trl.generate_and_score(with_usable_images(trl, inputs, self._warn))
        scored, lengths, self._scores, self._lengths = self._scores, self._lengths, None, None
        if scored is None or lengths is None:
            raise moved("completions were made without _generate, or scored without _calculate_rewards")
        if budgets := self._setup.options.kl_budgets:
            wanted = [task_name(row[str(self._task_column)]) in budgets for row in inputs]
            kl, batch["kl_slopes"] = kl_of(trl, self._logprobs, batch, wanted)
            scored.rewards[:, -1] += trl.gather(kl).cpu()
        counts: list[int] = lengths[:, 2].tolist()
        rewards = with_unknowns(scored, lengths[:, 1].bool(), size, self._setup)
        by_turn = {spec.name: own for spec, own in zip(self._specs, scored.own, strict=False) if spec.per_turn}
        turns = gather_turns(by_turn, trl.reward_names, rewards, counts) if by_turn else []
        rows, tasks = trl.own_rows(len(rewards)), gather_tasks(inputs, self._task_column)
        text = list(table["prompt"]), list(table["completion"]), list(table["images"])
        if self._conversations:
            played = self._conversations.played
            prompts, transcripts = (
                [_shown(getattr(each, part)) for each in played] for part in ("prompt", "transcript")
            )
            text = gather_object(prompts), gather_object(transcripts), text[2]
        columns = {name: list(values) for name, values in table["extra"].items()}
        scores = rewards, lengths[:, 0], lengths[:, 1].bool()
        return Rollout(batch, *scores, size, rows, turns, tasks, *text, columns, indices=indices)

    def check_prompts(self) -> str | None:
        trl, sets = self._trl, self._trl.eval_dataset
        data = {"training": trl.train_dataset, **(sets if isinstance(sets, dict) else {"evaluation": sets})}
        tools = (() if trl.environment_factories else trl.tools) if self._row_prompts.runs_tools else None
        return self._context.check_data(data, trl.tokenizer, self._row_prompts.template, tools)

    def tokenize(self, prompts: list[object]) -> Tokenized:
        with self._prefill.tokenizing(prompts):
            tokenized = self._row_prompts.tokenize(prompts)
        for ids, prompt in zip(tokenized[0], prompts, strict=True):  # Streams and environments show theirs only now.
            self._context.check(len(ids), prompt)
        return tokenized

    def measure(
        self, prompts: list[list[int]], completions: list[list[int]], tool_masks: list[list[int]] | None
    ) -> None:
        """Note how many tokens the model wrote in each completion, whether it was cut off, and its turns."""
        trl, self._prompts, self._tool_masks = self._trl, prompts, tool_masks
        masks = [[1] * len(ids) for ids in completions] if tool_masks is None else tool_masks
        local = [
            [sum(mask), not self._is_finished(ids), count_turns(mask)]
            for mask, ids in zip(masks, completions, strict=True)
        ]
        self._lengths = trl.gather(torch.tensor(local, device=trl.device)).cpu()

    def _is_finished(self, ids: list[int]) -> bool:
        return ids[-1] in (*self._trl.eos_token_ids, self._trl.tokenizer.pad_token_id) or self.stops.stopped(ids)

    def score(self, rows: Inputs, asked: list[Turns], completions: list[Turns], ids: list[list[int]]) -> Tensor:
        trl, prompts, self._prompts = self._trl, self._prompts, []
        if self._conversations and (played := self._conversations.played):
            asked, completions = [each.prompt for each in played], [each.transcript for each in played]
            ids = [each.own_ids for each in played]
        elif prompts:
            completions = with_tags(trl, completions, prompts, ids, self._row_prompts.offered, self._tool_masks)
        rows = self.judges.with_columns(rows, asked, completions)
        if self.judges.role == "unscored start":
            shape = len(ids) * trl.accelerator.num_processes, len(self._specs)
            nowhere = torch.zeros(shape, dtype=torch.bool)
            scores = BatchScores(torch.zeros(shape, device=trl.device), nowhere, nowhere, [])
        else:
            scores = self.scoring.score(rows, asked, completions, ids)
        self._scores = scores._replace(rewards=scores.rewards.detach().to("cpu", copy=True))
        return scores.rewards

    @contextmanager
    def accounted_for(self) -> Iterator[None]:
        """Stop if TRL makes completions within the block that do not become a rollout."""
        self._scores = self._lengths = None
        yield
        if self._scores is not None or self._lengths is not None:
            raise moved("a batch was made without _generate_and_score_completions")


def _shown(turns: Turns) -> Turns:
    if isinstance(turns, str):
        return masked(turns)
    return [{**turn, "content": masked(content_of(turn))} for turn in messages_of(turns)]
