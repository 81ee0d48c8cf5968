import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.estimators.rows import KINDS
from tests.trainer.agents import assert_follows_the_loop
from tests.trainer.distributed.launching import finish, start
from tests.trainer.distributed.scenarios import REWARDS, WEIGHTS
from tests.trainer.helpers import completions_in, low, rare, reward_matrix
from trl_multiadv import compute_advantages
from trl_multiadv.runs.reward_log import read_groups

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("two-ranks")]


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-ranks")
    status, output = finish(start("multi_gpu", "tests/trainer/distributed/scenarios.py", tiny_model, folder))
    assert status == 0, output
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    first, second = (torch.load(folder / f"rank{rank}.pt", weights_only=False) for rank in range(2))
    return {name: (first[name], second[name]) for name in first}


def whole_batches(results, key="batches"):
    """Each batch's completions and advantages, over both ranks."""
    for parts in zip(*(result[key] for result in results), strict=True):
        yield [ids for part in parts for ids in completions_in(part)], torch.cat([part["advantages"] for part in parts])


def rows(batches):
    pairs = (zip(completions_in(batch), batch["advantages"].tolist(), strict=True) for batch in batches)
    return sorted(pair for batch in pairs for pair in batch)


@pytest.mark.parametrize("name", KINDS)
def test_each_rank_trains_on_its_slice_of_the_whole_batch(ranks, name):
    assert [result["world"] for result in ranks[name]] == [(2, "MULTI_CPU")] * 2
    batches = list(whole_batches(ranks[name]))
    assert len(batches) == 2
    for completions, advantages in batches:
        expected = compute_advantages(reward_matrix(REWARDS, completions).view(3, 4, 3), name, WEIGHTS)
        assert torch.equal(advantages, expected.flatten())
    for result in ranks[name]:
        assert rows(result["micro_batches"][:6]) == rows(result["batches"][:1] * 2)


@pytest.mark.parametrize("name", KINDS)
def test_evaluation_leaves_out_its_padding(ranks, name):
    (first, first_advantages), (last, last_advantages) = whole_batches(ranks[name], "eval_batches")
    rewards = reward_matrix(REWARDS, first + last[:4])
    expected = [compute_advantages(part.view(-1, 4, 3), name, WEIGHTS).flatten() for part in rewards.split(12)]
    assert torch.equal(torch.cat([first_advantages, last_advantages]), torch.cat([*expected, torch.zeros(8)]))
    assert last[4:] == [[]] * 8
    for result in ranks[name]:
        figures = result["eval"]
        assert figures["eval_rewards/sometimes/mean"] == pytest.approx(rewards[:, 2].nanmean().item())
        assert figures["eval_reward"] == pytest.approx((rewards * torch.tensor(WEIGHTS)).nansum(1).mean().item())
        assert figures["eval_completions/mean_length"] == pytest.approx(sum(map(len, first + last[:4])) / 16)


def test_a_streamed_evaluation_counts_each_prompt_once(ranks):
    assert ranks["streamed"][0]["eval_rewards/index/mean"] == 1.5


def test_means_are_over_completions_and_not_over_ranks(ranks):
    completions, _ = next(whole_batches(ranks["gdpo"]))
    expected = reward_matrix(REWARDS, completions)[:, 2].nanmean().item()
    assert [result["logs"][0]["rewards/sometimes/mean"] for result in ranks["gdpo"]] == pytest.approx([expected] * 2)


def test_only_the_main_process_writes(folder):
    assert len(list(read_groups(folder / "gdpo" / "rank0"))) == 6
    assert not list((folder / "gdpo").glob("rank1/*"))


def test_a_metric_from_one_rank_is_logged(ranks):
    assert [logs[0]["only_here"] for logs in ranks["metric"]] == [3, 3]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("raise", "raised ZeroDivisionError in step 1 on rank 1"),
        ("inf", "returned inf for completion 6 of step 1"),
        ("short", "returned 5 values for 6 completions in step 1 on rank 1"),
    ],
)
def test_a_failure_on_one_rank_stops_both(ranks, kind, words):
    assert [f"Reward 'fragile' {words}" in message for message in ranks[kind]] == [True, True]


@pytest.mark.parametrize("name", ["resume", "targets", "dynamic", "shares", "dynamic_shares"])
def test_resuming_in_the_middle_of_a_batch_is_exact(ranks, tiny_model, name):
    first, second = ranks[name]
    assert all(torch.equal(first["whole"], other) for other in (first["resumed"], second["whole"], second["resumed"]))
    untrained = torch.cat([each.flatten() for each in AutoModelForCausalLM.from_pretrained(tiny_model).parameters()])
    assert not torch.equal(first["whole"], untrained)


def test_dynamic_sampling_and_the_curriculum_agree_across_ranks(ranks):
    for (completions, advantages), weight in zip(whole_batches(ranks["dynamic"]), [0, 0, 1], strict=True):
        rewards = reward_matrix((rare, low), completions).view(3, 4, 2)
        assert (rewards[..., 0].std(1) > 0).all()
        assert torch.equal(advantages, compute_advantages(rewards, "gdpo", [1, weight]).flatten())
    assert max(entry.get("dynamic_sampling/rounds", 0) for entry in ranks["dynamic"][0]["logs"]) > 1


@pytest.mark.parametrize("name", ["shares", "dynamic_shares"])
def test_every_batch_keeps_the_tasks_shares_across_ranks(ranks, folder, name):
    groups = list(read_groups(folder / name))
    assert len(groups) == 3 * len(ranks[name][0]["batches"]) >= 9
    for at in range(0, len(groups), 3):
        assert sorted(group["task"] for group in groups[at : at + 3]) == ["large", "small", "small"]
    assert all((group["task"] == "small") == (group["prompt"] in ("q0", "q1?")) for group in groups)
    first, second = ([entry.get("tasks/small/low") for entry in result["logs"]] for result in ranks[name])
    assert first == second and first[0] > 0


def test_under_the_controller_every_rank_has_the_advantages_that_the_log_has(ranks, folder):
    groups = list(read_groups(folder / "targets"))
    assert len({group["weights"]["low"] for group in groups if group["weights"]["low"] > 0}) == 3
    used = torch.cat([advantages for _, advantages in whole_batches(ranks["targets"])])
    assert used.tolist() == pytest.approx([each for group in groups for each in group["advantages"]], abs=1e-4)


def test_pacs_gets_its_own_ranks_labels(ranks):
    for result in ranks["pacs"]:
        [batch] = result["micro_batches"]
        assert batch["pacs_labels"].tolist() == pytest.approx(low(completions_in(batch)))


def test_rover_averages_over_the_tokens_of_both_ranks(ranks):
    [(completions, advantages)] = whole_batches(ranks["rover"])
    lengths = torch.tensor([len(ids) for ids in completions])
    expected = (advantages.square() * lengths).sum() / lengths.sum()
    assert ranks["rover"][0]["logs"][0]["loss"] == pytest.approx(expected.item(), rel=1e-4)


def test_turns_are_compared_across_ranks_in_dynamic_sampling_and_a_padded_evaluation(ranks):
    batches = zip(*(result["batches"] for result in ranks["turns"]), strict=True)
    for parts, real in zip(batches, [12, 12, 12, 8], strict=True):
        assert_follows_the_loop(parts, "gdpo", real)
    assert max(entry.get("dynamic_sampling/rounds", 0) for entry in ranks["turns"][0]["logs"]) > 1


def test_a_signal_to_one_rank_saves_and_stops_both(ranks):
    assert ranks["stopped"] == ((143, ["rng_state_0.pth", "rng_state_1.pth"]),) * 2
