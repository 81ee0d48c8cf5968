import itertools

import pytest
import torch
from scipy.stats import chisquare
from torch.overrides import TorchFunctionMode
from transformers import GenerationConfig
from trl import GRPOTrainer

from builders.parity import ARCHITECTURES, PROMPTS, FastTrainer, build_model, build_trainer
from trl_multiadv.fast import cache, decoding, fusion
from trl_multiadv.fast.attention import install

ROWS = [prompt for prompt in PROMPTS for _ in range(3)]


@pytest.mark.parametrize("prompts", [[[3, 4, 5, 6, 7, 8, 9], [0, 0, 0, 0, 5, 4, 3], [0] * 6 + [7]], [[3, 4]] * 3])
@pytest.mark.parametrize("kind", ARCHITECTURES)
@torch.no_grad()
def test_logits_equal_a_plain_forward_pass_as_rows_finish(kind, prompts, monkeypatch):
    monkeypatch.setattr(decoding, "GROWTH", 3)
    group_size = itertools.cycle([3, 2, 2, 1, 3])  # Full groups, part-filled ones and split ones, in turn.
    monkeypatch.setattr(cache, "best_group_size", lambda *_: next(group_size))
    model = build_model(kind).eval()
    install(model)
    ids = torch.tensor(prompts)[[0, 1, 0, 2, 0, 1]]
    decoder = decoding.Decoder(model, ids, ids > 0)
    for step in range(16):
        mask = (ids > 0).long()
        expected = model(ids, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits[:, -1]
        torch.testing.assert_close(decoder.logits, expected, atol=1e-4, rtol=1e-4)
        if step in (1, 4, 10):
            live = torch.arange(len(ids)) != 2
            ids = ids[live]
            decoder.keep(live)
        ids = torch.cat([ids, torch.randint(3, 12, (len(ids), 1))], dim=1)
        decoder.step(ids[:, -1])


@pytest.mark.parametrize(
    ("sizes", "prompt", "steps", "group_size"),
    [
        ([8], 800, 32, 8),
        ([8], 4, 32, 1),
        ([8], 200, 1000, 1),
        ([64, *[8] * 8], 200, 32, 4),
        ([64, 1, 1, 1, 1], 800, 32, 4),
    ],
)
def test_rows_share_a_prefix_only_while_that_pays(sizes, prompt, steps, group_size):
    assert cache.best_group_size(sizes, prompt, steps, repeats=3) == group_size


@pytest.mark.parametrize(("kind", "columns"), [("llama", 40 + 96), ("mistral", 4 + 32 + 4)])
@torch.no_grad()
def test_the_cache_holds_no_more_than_one_for_each_row_would(kind, columns):
    model = build_model(kind).eval()
    install(model)
    ids = torch.randint(3, 12, (9, 40))[[*[0] * 64, *range(1, 9)]]
    decoder = decoding.Decoder(model, ids, ids > 0)
    for _ in range(66):
        decoder.step(ids[:, 0])
    assert all(len(store.keys) <= len(ids) * columns for _, store in decoder._stores)


def generate(model, ids, **options):
    def loop(model, input_ids, logits_processor, stopping_criteria, generation_config, **_):
        return decoding.decode(model, input_ids, ids > 0, logits_processor, stopping_criteria, generation_config)

    install(model)
    return model.generate(ids, generation_config=GenerationConfig(pad_token_id=0, **options), custom_generate=loop)


@pytest.mark.parametrize(("limit", "endings"), [(40, [1, 4]), (13, [1]), (40, list(range(12))), (1, [1])])
def test_looking_seldom_at_finished_rows_changes_no_token(limit, endings, monkeypatch):
    monkeypatch.setattr(decoding, "look_every", lambda device: 8)
    model = build_model().eval()
    ids, options = torch.randint(3, 12, (12, 5)), {"max_new_tokens": limit, "eos_token_id": endings}
    assert torch.equal(generate(model, ids, **options), model.generate(ids, pad_token_id=0, **options))


class Reads(TorchFunctionMode):
    """Counts the calls for which a host waits for its GPU: reading values, and indexing by a mask."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        masks = name.endswith("etitem__") and getattr(args[1], "dtype", None) == torch.bool
        self.count += masks or name in ("__bool__", "__int__", "item", "tolist", "cpu", "nonzero", "unique")
        return function(*args, **kwargs or {})


def test_only_every_eighth_step_reads_from_the_device(monkeypatch):
    monkeypatch.setattr(decoding, "look_every", lambda device: 8)
    counts = []
    for limit in (9, 25):
        with Reads() as reads:
            generate(build_model().eval(), torch.tensor([[3, 4]] * 2), max_new_tokens=limit, eos_token_id=99)
        counts.append(reads.count)
    assert counts[1] - counts[0] == 2


def test_draws_follow_the_softmax_and_never_pick_an_excluded_token():
    torch.manual_seed(0)
    probabilities = torch.tensor([0.0, 0.5, 0.0, 0.3, 0.19, 0.01, 0.0])
    counts = decoding.draw(probabilities.log().expand(50_000, -1)).bincount(minlength=7)
    assert counts[probabilities == 0].tolist() == [0, 0, 0]
    assert chisquare(counts[probabilities > 0].tolist(), [25_000, 15_000, 9_500, 500]).pvalue > 0.01


def test_a_diverged_model_raises_instead_of_sampling():
    with pytest.raises(RuntimeError, match="inf or NaN"):
        decoding.draw(torch.tensor([[0.0, torch.nan]]))


def pick(probabilities):
    """A repeatable stand-in for chance, which reacts to every token's probability."""
    weights = torch.linspace(0, 1, probabilities.size(1))
    threshold = ((probabilities @ weights) * 7 % 1)[:, None] * 0.98 + 0.01
    return (probabilities.cumsum(1) < threshold).sum(1)


@pytest.mark.parametrize(
    ("options", "own"),
    [
        ({}, {}),
        ({"lora": {}, "temperature": 0.7, "top_k": 4}, {}),
        ({"lora": {"use_dora": True}, "top_p": 0.8, "min_p": 0.1}, {}),
        ({"repetition_penalty": 1.7, "pad_to_multiple_of": 8}, {}),
        ({"generation_kwargs": {"min_new_tokens": 4, "suppress_tokens": [5], "no_repeat_ngram_size": 2}}, {}),
        ({"generation_kwargs": {"encoder_repetition_penalty": 1.5}}, {}),
        ({"generation_kwargs": {"do_sample": False}}, {}),
        ({"generation_kwargs": {"typical_p": 0.5, "forced_eos_token_id": 1}}, {}),
        ({}, {"suppress_tokens": [5, 6]}),
    ],
    ids=str,
)
def test_sampling_options_shape_the_distribution_as_in_trl(tmp_path, monkeypatch, options, own):
    monkeypatch.setattr(torch, "multinomial", lambda probabilities, num_samples: pick(probabilities)[:, None])
    monkeypatch.setattr(decoding, "draw", lambda scores: pick(scores.softmax(-1)))
    completions = []
    for cls in (GRPOTrainer, FastTrainer):
        model = build_model()
        model.generation_config.update(**own)
        trainer = build_trainer(cls, tmp_path, model, **options)
        completions.append(trainer._generate(ROWS)[1])
    assert completions[1] == completions[0]
    assert (trainer._fast.verdicts, trainer._fast.reasons) == ({"generation": None}, set())


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"num_beams": 2}, "beam_sample"), ({"guidance_scale": 1.5}, "guidance_scale")],
)
def test_other_ways_to_generate_are_left_to_transformers(tmp_path, caplog, options, reason):
    stock, fast = (
        build_trainer(cls, tmp_path, generation_kwargs=options)._generate(ROWS)[1] for cls in (GRPOTrainer, FastTrainer)
    )
    assert fast == stock
    assert reason in caplog.text


def test_the_copy_of_the_weights_is_checked_when_a_generation_first_needs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(fusion._Joined, "__call__", lambda self, inputs: self._product(inputs) * 2)
    trainer = build_trainer(FastTrainer, tmp_path)
    trainer._generate(ROWS)
    assert trainer._fast.verdicts == {"generation": None}
    monkeypatch.setattr(decoding, "COPYING_PAYS", 9)
    trainer._generate(ROWS)
    assert "differ from the plain ones" in trainer._fast.verdicts["generation"]


def test_generation_runs_each_prompt_once_and_no_finished_row(tmp_path):
    trainer = build_trainer(FastTrainer, tmp_path, lora={}, max_completion_length=20)
    weights = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    trainer._generate(ROWS)  # The self-check.
    counts = []
    trainer.model.get_input_embeddings().register_forward_pre_hook(lambda _, args: counts.append(args[0].numel()))
    lengths = [len(completion) for completion in trainer._generate(ROWS)[1]]
    assert min(lengths) < max(lengths)
    assert counts[0] == sum(map(len, PROMPTS))
    assert sum(counts[1:]) == sum(lengths) - len(ROWS)
    assert all(torch.equal(value, weights[name]) for name, value in trainer.model.state_dict().items())
