import asyncio
import re
import threading
import time

import pytest
import torch
from datasets import Dataset

from tests.recipe.support import write_recipe
from tests.tiny import save_tiny_model
from tests.trainer.distributed.launching import finish, start
from tests.trainer.helpers import Recorder, logged, make_trainer, trained, weights_of
from tests.trainer.prompts.test_template import NEED_PARTS, TEMPLATES
from trl_multiadv import conversations, rewards
from trl_multiadv.fast import decoding
from trl_multiadv.recipe import run_recipe
from trl_multiadv.recipe.check import check_recipe
from trl_multiadv.runs.reward_log import read_groups

ROWS = Dataset.from_list(
    [{"prompt": [{"role": "user", "content": f"Game {n}"}], "turns": 2 + n % 2} for n in range(16)]
)
# Turns of a few tokens, from a model that would ramble.
OPTIONS = {"dataset": ROWS, "max_completion_length": 200, "generation_kwargs": {"sequence_bias": [[[1], 4.0]]}}


class Game:
    def reset(self, turns, seed, **row):
        self.left = turns
        return f"Seed {seed}", {}

    def step(self, reply):
        self.left -= 1
        return f"{self.left} left", {"size": len(reply), "last": not self.left}, not self.left, False, {}


def play(model, folder, partner=Game, functions=None, **options):
    functions = functions or [rewards.conversation("size")]
    return trained(model, folder, functions, extra={"conversation": partner}, trainer=Recorder, **OPTIONS | options)


def test_a_group_faces_one_task_and_rewards_get_the_transcript_and_credit_for_each_turn(tiny_model, tmp_path):
    seen = []

    def reads(prompts, completions, completion_ids, **_):
        seen.extend(zip(prompts, completions, completion_ids, strict=True))
        return [0.0] * len(prompts)

    trainer = play(
        tiny_model, tmp_path, functions=[rewards.conversation("size"), reads], max_steps=1, log_reward_text=True
    )
    asked = [prompt[-1]["content"] for prompt, *_ in seen]
    assert re.fullmatch(r"Game \d+\n\nSeed \d+", asked[0]) and [asked.count(each) for each in asked] == [4] * 16
    groups = list(read_groups(tmp_path))
    assert [group["prompt"][-1]["content"] for group in groups] == asked[::4]
    for (_, turns, ids), paid in zip(
        seen, (t for group in groups for t in group["turns"]["rewards"]["size"]), strict=True
    ):
        assert [turn["content"] for turn in turns[1::2]] == [f"{n} left" for n in reversed(range(len(paid)))]
        assert paid == [len(turn["content"].strip()) for turn in turns[::2]] and ids.count(1) == len(paid)
    assert logged(trainer, "completions/clipped_ratio") == [0] and "0 left" in str(groups[0]["completions"])


@pytest.mark.parametrize(
    "path",
    [
        each if name in ("qwen3", "gptoss") else pytest.param(each, marks=pytest.mark.long)
        for name, each in TEMPLATES.items()
        if not name.startswith(NEED_PARTS)
    ],
    ids=lambda each: each.stem,
)
def test_training_sees_exactly_the_tokens_that_were_sampled(tmp_path, monkeypatch, tiny_model, path):
    drawn, draw = [], decoding.draw

    def noting(scores):
        tokens, plain = draw(scores), scores.clone()
        plain[:, 1] -= 4
        drawn.extend(plain.log_softmax(-1).gather(1, tokens[:, None])[:, 0].tolist())
        return tokens

    monkeypatch.setattr(decoding, "draw", noting)
    model = save_tiny_model(tmp_path / "model")
    (tmp_path / "model/chat_template.jinja").write_text('{%- set bos_token = "<unk>" -%}' + path.read_text())
    options = OPTIONS | {
        "per_device_train_batch_size": 4,
        "max_completion_length": 600,
        "extra": {"conversation": Game},
    }
    trainer = make_trainer(model, tmp_path, [rewards.conversation("size")], **options)
    batch = trainer._generate_and_score_completions([ROWS[1]] * 4)
    ids, mask = (torch.cat([batch[f"prompt_{k}"], batch[f"completion_{k}"]], 1) for k in ("ids", "mask"))
    logps = trainer._trl.plain_logprobs(trainer.model, ids, mask, batch["completion_ids"].size(1))[0]
    own = (batch["completion_mask"] * batch["tool_mask"]).bool()
    assert sorted(logps[own].tolist()) == pytest.approx(sorted(drawn), abs=1e-4)
    others = trainer.text_tokenizer.decode(batch["completion_ids"][0][~own[0]])
    assert "2 left" in others and "1 left" in others and "0 left" not in others


def test_the_other_side_cannot_write_a_control_token(tiny_model, tmp_path):
    class Sly(Game):
        def step(self, reply):
            return "a<eos>b", *super().step(reply)[1:]

    batch = play(tiny_model, tmp_path, Sly, max_steps=1).batches[0]
    others = batch["completion_ids"][0][batch["tool_mask"][0] == 0].tolist()
    assert others.count(1) == (batch["tool_mask"][0].diff() == -1).sum()


@pytest.mark.parametrize("options", [{"max_turns": 1}, {"max_completion_length": 12}])
def test_a_limit_ends_a_conversation_which_then_counts_as_cut_off(tiny_model, tmp_path, options):
    trainer = play(tiny_model, tmp_path, functions=[rewards.token_count()], max_steps=1, **options)
    assert logged(trainer, "completions/clipped_ratio") == [1]
    assert trainer.batches[0]["completion_mask"].sum(1).max() <= options.get("max_completion_length", 200) + 1


def test_rambling_past_the_limit_escapes_no_score(tiny_model, tmp_path):
    class Strict(Game):
        def step(self, reply):
            return "Invalid", {"size": 1}, False, False, {}

    trainer = play(tiny_model, tmp_path, Strict, max_completion_length=4, generation_kwargs={"min_new_tokens": 4})
    assert set(logged(trainer, "rewards/size/mean")) == {1}


def test_groups_of_equal_rows_get_seeds_of_their_own(tiny_model, tmp_path):
    seeds = []

    class Noting(Game):
        def reset(self, seed, **row):
            seeds.append(seed)
            self.left = 1

    play(tiny_model, tmp_path, Noting, dataset=ROWS.select([0] * 16), max_steps=2)
    assert seeds == [seed for seed in seeds[::4] for _ in range(4)] and len(set(seeds)) == 8


@pytest.mark.parametrize("is_async", [False, True])
def test_no_step_waits_for_another(tiny_model, tmp_path, is_async):
    threads, tasks = threading.Barrier(16, timeout=20), asyncio.Barrier(16)

    class Plain(Game):
        def step(self, reply):
            return "", {"size": threads.wait()}, True, False, {}

    class Async(Game):
        async def step(self, reply):
            return "", {"size": await tasks.wait()}, True, False, {}

    trainer = play(tiny_model, tmp_path, Async if is_async else Plain, max_steps=1, max_step_seconds=20)
    assert logged(trainer, "rewards/size/mean") == [7.5]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda *_: 1 / 0, "raised ZeroDivisionError"),
        (lambda *_: time.sleep(2), r"took over max_step_seconds \(0.5\)"),
        (lambda *_: ("a", 1, True, {}), r"returned .*, and not \(text, reward"),
        (lambda *_: ("a", float("nan"), True, False, {}), "returned .*finite number"),
    ],
)
def test_a_faulty_step_names_its_class_and_row(tiny_model, tmp_path, step, message):
    with pytest.raises(ValueError, match=rf"Broken\.step {message}.*The row: prompt=.*Game \d"):
        play(tiny_model, tmp_path, type("Broken", (Game,), {"step": step}), max_step_seconds=0.5)


def test_a_run_resumes_to_the_same_model(tiny_model, tmp_path):
    options = OPTIONS | {"save_strategy": "steps", "save_steps": 1, "extra": {"conversation": Game}}
    runs = [make_trainer(tiny_model, tmp_path, [rewards.conversation("size")], **options) for _ in range(2)]
    runs[0].train(), runs[1].train(tmp_path / "checkpoint-1")
    assert torch.equal(*map(weights_of, runs))


@pytest.mark.parametrize(
    ("partner", "score", "message"),
    [
        (None, "size", "no effect without `conversation`"),
        (type("Mute", (), {"reset": Game.reset}), "size", "Mute needs a method `step"),
        (type("Picky", (Game,), {"reset": lambda self, word: None}), "size", "Picky.reset is given each column"),
        (conversations.simulated_user(str, prompt="You want {goal}."), "size", "has {goal}, and the data has no such"),
        (Game, "sizes", "never given the score 'sizes', only: last, size"),
    ],
)
def test_bad_input_is_refused(tiny_model, tmp_path, partner, score, message):
    with pytest.raises(ValueError, match=message):
        play(tiny_model if partner is Game else "no-such-model", tmp_path, partner, [rewards.conversation(score)])


@pytest.mark.long
def test_a_recipe_with_a_simulated_user_is_checked_trained_and_reported(tiny_model, tmp_path, server):
    server.answer = lambda body: "<b>More</b>" if len(body["messages"]) < 5 else "Thanks, DONE"
    partner = {"user": server.url, "model": "m", "prompt": "You want {answer}.", "stop": "DONE"}
    options = {key: OPTIONS[key] for key in ("max_completion_length", "generation_kwargs")} | {"prompt_format": "chat"}
    recipe = write_recipe(
        tmp_path, tiny_model, conversation=partner, rewards=[{"use": "token_count"}], eval_greedy=False, **options
    )
    assert "called 2.0 times a conversation, so a run makes about 128 calls" in str(check_recipe(recipe)["notes"])
    server.requests.clear()
    run_recipe(recipe, quiet=True)
    sent = server.requests[-1][2]
    assert len(server.requests) == 128 and "response_format" not in sent
    assert [each["role"] for each in sent["messages"]] == ["system", *["user", "assistant"] * 2, "user"]
    assert "&lt;b&gt;More" in (page := (tmp_path / "run/report.html").read_text()) and "<b>More" not in page


@pytest.mark.long
def test_two_ranks_play_conversations_of_other_lengths(tiny_model, tmp_path):
    status, output = finish(start("multi_gpu", __file__, tiny_model, tmp_path))
    assert status == 0, output
    assert {len(turns) for group in read_groups(tmp_path) for turns in group["turns"]["rewards"]["size"]} == {2, 3}


if __name__ == "__main__":
    import sys

    targets = {"reward_targets": {"size": {"at_most": 9}}, "ensure_targets_steps": 0}
    play(*sys.argv[1:], per_device_train_batch_size=4, shuffle_dataset=False, max_steps=3, **targets)
