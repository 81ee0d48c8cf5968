import torch

from trl_multiadv.trainer.speed.micro_batches import as_shuffled, by_prompt


def as_trl_cuts(rows, size):
    """`rows` are (prompt, completion length, advantage). TRL orders them by length, and trims each micro-batch."""
    batches = []
    for part in torch.tensor(sorted(rows, key=lambda row: row[1])).split(size):
        prompts, lengths, advantages = part.T
        mask = (torch.arange(int(lengths.max())) < lengths[:, None]).long()
        ones = torch.ones(size, 1, dtype=torch.long)
        batches.append(
            {"prompt_ids": prompts[:, None], "prompt_mask": ones, "completion_mask": mask, "advantages": advantages}
        )
    return batches


def lengths(batches):
    return [batch["completion_mask"].sum(1).tolist() for batch in batches]


def test_micro_batches_go_from_little_work_to_much_so_that_ranks_keep_pace():
    rows = [(1, 1, 1), (1, 90, 1), (2, 2, 1), (2, 50, 1), (3, 10, 1), (3, 11, 1)]
    assert lengths(by_prompt(as_trl_cuts(rows, 2), 3)) == [[10, 11], [2, 50], [1, 90]]


def test_a_group_larger_than_a_micro_batch_is_cut_by_length():
    rows = [(1, length, 1) for length in (1, 2, 80, 90)] + [(2, length, 1) for length in (20, 21, 30, 31)]
    assert lengths(by_prompt(as_trl_cuts(rows, 2), 4)) == [[1, 2], [20, 21], [30, 31], [80, 90]]


def test_rows_that_will_be_skipped_count_as_less_work():
    batches = as_trl_cuts([(1, 30, 1), (1, 31, 1), (2, 60, 0), (2, 61, 0)], 2)
    assert lengths(by_prompt(batches, 2)) == [[30, 31], [60, 61]]
    assert lengths(by_prompt(batches, 2, skipping=True)) == [[60, 61], [30, 31]]


def test_regrouping_can_be_undone():
    batches = as_trl_cuts([(1, 1, 1), (1, 9, 1), (2, 2, 1), (2, 5, 1)], 2)
    regrouped = by_prompt(batches, 2)
    assert (lengths(regrouped), lengths(as_shuffled(regrouped))) == ([[2, 5], [1, 9]], [[1, 2], [5, 9]])
