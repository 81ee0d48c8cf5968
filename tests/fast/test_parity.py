from functools import partial
from unittest.mock import Mock

import pytest
import torch
from trl import GRPOConfig, GRPOTrainer

from builders.parity import ARCHITECTURES, PROMPTS, FastTrainer, build_model, build_trainer, reward, script_completions
from tests.fast.setups import (
    assert_same_metrics,
    assert_same_training,
    count_tokens,
    fallbacks,
    logged,
    tool_user,
    train_both,
)
from tests.trainer.agents import SCRIPT, agent, length
from tests.trainer.attach.test_vllm import engines  # noqa: F401
from trl_multiadv import MultiAdvTrainer
from trl_multiadv.fast import onednn
from trl_multiadv.trainer.speed import fast_path

LOSSES = ["grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo"]
SKIPPED = "fast_path/frac_rows_skipped"


def assert_exact_and_shorter(stock, fast, caplog, **options):
    assert_same_training(stock, fast, **options)
    assert fallbacks(caplog) == []
    assert sum(fast.tokens) < sum(stock.tokens) / 2


@pytest.mark.parametrize("beta", [0.0, 0.3])
@pytest.mark.parametrize("loss_type", LOSSES)
def test_every_loss_has_trls_gradient_on_and_off_policy(tmp_path, caplog, loss_type, beta):
    options = {"loss_type": loss_type, "beta": beta, "num_iterations": 2, "max_steps": 2}
    assert_exact_and_shorter(*train_both(tmp_path, lora={}, **options), caplog)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.long
def test_every_architecture_has_trls_gradient(tmp_path, caplog, kind, checkpointing):
    assert_exact_and_shorter(*train_both(tmp_path, kind, gradient_checkpointing=checkpointing), caplog)


@pytest.mark.parametrize(
    "options",
    [
        {"beta": 0.3, "max_steps": 2},
        {"lora": {}, "gradient_checkpointing": True, "beta": 0.3},
        {"lora": {}, "gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": True}},
        {"lora": {"use_dora": True}},
        {"gradient_accumulation_steps": 1, "per_device_train_batch_size": 16},
        {"gradient_accumulation_steps": 8, "per_device_train_batch_size": 2},
        {"steps_per_generation": 4, "per_device_train_batch_size": 4, "max_steps": 3},
        {"steps_per_generation": 2, "gradient_accumulation_steps": 3, "per_device_train_batch_size": 4, "max_steps": 4},
        {"top_entropy_quantile": 0.4},
        {"entropy_coef": 0.5},
        {"mask_truncated_completions": True, "loss_type": "bnpo"},
        {"importance_sampling_level": "sequence", "loss_type": "grpo", "num_iterations": 2, "max_steps": 2},
        {"off_policy_mask_threshold": 0.001, "num_iterations": 2, "max_steps": 2},
        {"temperature": 0.6, "pad_to_multiple_of": 16, "kind": "gpt2"},
        {"max_completion_length": 30, "kind": "gemma3_text"},
        {"max_completion_length": 30, "kind": "gemma2"},
    ],
    ids=str,
)
@pytest.mark.long
def test_settings_keep_trls_gradient(tmp_path, caplog, options):
    stock, fast = train_both(tmp_path, **options)
    assert_same_training(stock, fast)
    assert fallbacks(caplog) == []
    assert sum(fast.tokens) < sum(stock.tokens)


@pytest.mark.parametrize(
    ("options", "lean"),
    [({"temperature": 0.6}, True), ({"kind": "gemma2"}, False), ({"entropy_coef": 0.5}, False)],
    ids=["temperature", "capped logits", "entropy bonus"],
)
def test_a_frozen_head_is_lean_only_where_that_keeps_trls_gradient(tmp_path, caplog, monkeypatch, options, lean):
    monkeypatch.setattr(fast_path, "with_lean_head", spy := Mock(wraps=fast_path.with_lean_head))
    stock, fast = train_both(tmp_path, lora={}, **options)
    assert_same_training(stock, fast)
    assert_same_metrics(stock, fast)
    assert (spy.called, fallbacks(caplog)) == (lean, [])


@pytest.mark.parametrize(
    "options",
    [{"lora": {}, "kind": "qwen2", "beta": 0.3, "gradient_checkpointing": True}, {"lora": {"use_dora": True}}, {}],
    ids=str,
)
def test_layers_large_enough_for_onednn_keep_trls_gradient(tmp_path, caplog, monkeypatch, options):
    monkeypatch.setattr(onednn, "AVX512", True)
    monkeypatch.setattr(onednn, "SMALL", 0)
    stock, fast = train_both(tmp_path, **options)
    assert_exact_and_shorter(stock, fast, caplog)
    assert_same_metrics(stock, fast)


def test_each_prompt_is_computed_once_per_step(tmp_path):
    prompts = ["abcdefghi" * 3, "ihgfedcba" * 3]
    options = {"per_device_train_batch_size": 4, "max_completion_length": 1, "beta": 0.1, "lora": {}}
    stock, fast = train_both(tmp_path, prompts=prompts, reward=lambda prompts, **_: [*range(8)], **options)
    assert stock.tokens == [4 * 28, 4 * 28]
    assert fast.tokens == [26 + 4, 26 + 4]


@pytest.mark.parametrize(
    "options",
    [
        {"lora": {}, "beta": 0.1},
        {"num_iterations": 2, "max_steps": 2, "learning_rate": 0.3},
        {"loss_type": "cispo", "epsilon_high": 0.99, "steps_per_generation": 4, "max_steps": 2, "learning_rate": 0.3},
    ],
    ids=str,
)
def test_metrics_equal_trls_though_rows_are_regrouped_and_skipped(tmp_path, options):
    stock, fast = train_both(tmp_path, per_device_train_batch_size=4, prompts=PROMPTS[1:] * 2, **options)
    assert_same_metrics(stock, fast)
    if "beta" not in options:
        assert max(logged(fast, SKIPPED)) > 0
        assert max(logged(fast, "clip_ratio/region_mean") + logged(fast, "cispo_clip_ratio")) > 0


@pytest.mark.parametrize("mode", ["sequence_truncate", "token_mask"])
def test_vllms_sampling_metrics_equal_trls_though_rows_are_skipped(engines, tmp_path, mode):  # noqa: F811
    options = {"use_vllm": True, "vllm_importance_sampling_mode": mode, "model_options": {"vocab_size": 100}}
    stock, fast = train_both(tmp_path, reward=lambda prompts, **_: [0.0] * 4 + [*range(12)], **options)
    assert logged(fast, SKIPPED) == [0.25]
    assert logged(stock, "sampling/importance_sampling_ratio/mean") != pytest.approx([1], abs=0.05)
    assert_same_training(stock, fast)
    assert_same_metrics(stock, fast)


def test_a_micro_batch_without_advantages_does_not_lower_the_logged_entropy(tmp_path):
    options = {"per_device_train_batch_size": 4, "model_options": {"initializer_range": 1e-3}}
    _, fast = train_both(tmp_path, prompts=["abc", "ihg"], **options)
    assert logged(fast, SKIPPED) == [0.5]
    assert logged(fast, "entropy") == pytest.approx([torch.tensor(12.0).log().item()], abs=1e-3)  # Uniform over 12.


def test_a_step_without_advantages_has_a_zero_gradient_and_runs_one_token(tmp_path):
    stock, fast = train_both(tmp_path, prompts=["ihg"] * 4)
    assert fast.tokens == [1, 1]
    assert fast.gradients.steps[0].count_nonzero() == 0
    assert logged(fast, SKIPPED) == [1.0]
    assert_same_metrics(stock, fast)


def test_switched_off_it_samples_and_trains_exactly_as_trl(tmp_path):
    results = []
    for cls in (GRPOTrainer, FastTrainer):
        trainer = build_trainer(cls, tmp_path, max_steps=2)
        trainer.args.use_fast_path = False
        trainer.train()
        results.append(torch.stack(trainer.gradients.steps))
    assert torch.equal(*results)


def test_the_self_check_changes_no_result_even_with_dropout(tmp_path, caplog):
    results = []
    for checked in (False, True):
        trainer = build_trainer(FastTrainer, tmp_path, build_model(attention_dropout=0.2), {"lora_dropout": 0.2})
        if checked:
            trainer._fast.verdicts.update({"generation": None, "log-probabilities": None})
        trainer.train()
        results.append(trainer.gradients.steps[0])
    assert torch.equal(*results)
    assert fallbacks(caplog) == []


def test_resuming_gives_the_same_gradient(tmp_path):
    options = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "prompts": ["abcd", "ihgf", "a", "de"] * 2}
    whole, resumed = (build_trainer(FastTrainer, tmp_path, **options) for _ in range(2))
    whole.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-1"))
    assert torch.equal(resumed.gradients.steps[0], whole.gradients.steps[1])


def test_evaluation_has_trls_loss(tmp_path):
    losses = []
    for cls in (GRPOTrainer, FastTrainer):
        trainer = script_completions(build_trainer(cls, tmp_path, lora={}, beta=0.5))
        losses.append(trainer.evaluate(trainer.train_dataset)["eval_loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_log_probabilities_over_vllms_candidate_sets_equal_trls(tmp_path):
    trainer = build_trainer(FastTrainer, tmp_path)
    if "sampling_mask" not in GRPOTrainer._compute_loss.__code__.co_consts:
        pytest.skip("this version of TRL has no candidate sets")
    ids = torch.tensor([[3, 4, 5, 6, 7, 8], [3, 4, 5, 6, 9, 0]])
    candidates = torch.tensor([[[7, 3, -1], [8, 4, 5]], [[9, 7, 10], [-1, -1, -1]]])
    arguments = (trainer.model, ids, (ids > 0).long(), 2)
    expected = GRPOTrainer._get_per_token_logps_and_entropies(trainer, *arguments, sampling_mask=candidates)[0]
    actual = trainer._get_per_token_logps_and_entropies(*arguments, sampling_mask=candidates)[0]
    torch.testing.assert_close(actual, expected)


def test_bfloat16_passes_the_self_check(tmp_path, caplog):
    trainer = build_trainer(FastTrainer, tmp_path, build_model().bfloat16(), {}, bf16=True, gradient_checkpointing=True)
    trainer.train()
    assert trainer._fast.verdicts == {"generation": None, "log-probabilities": None}
    assert trainer.gradients.steps[0].norm().isfinite()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-3), (True, 0.1)])
def test_cuda_has_trls_gradient(tmp_path, caplog, kind, bf16, tolerance):
    options = {"use_cpu": False, "bf16": bf16, "gradient_checkpointing": True, "lora": {}}
    assert_exact_and_shorter(*train_both(tmp_path, kind, **options), caplog, tolerance=tolerance)
    build_trainer(FastTrainer, tmp_path, build_model(kind), **options).train()
    assert fallbacks(caplog) == []


@pytest.mark.parametrize(
    ("kind", "model_options", "options", "reason"),
    [
        ("bloom", {}, {}, "attention interface"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, {}, "rotary"),
        ("mixtral", {"num_local_experts": 2}, {"router_aux_loss_coef": 0.1}, "auxiliary loss"),
    ],
)
@pytest.mark.long
def test_an_unsupported_model_gets_one_line_and_trls_gradient(tmp_path, caplog, kind, model_options, options, reason):
    stock, fast = train_both(tmp_path, kind, model_options, max_steps=2, **options)
    assert_same_training(stock, fast)
    assert_same_metrics(stock, fast)
    (line,) = fallbacks(caplog)
    assert reason in line
    if kind != "mixtral":  # The auxiliary loss has a gradient in every row.
        assert min(logged(fast, SKIPPED)) >= 0.25
        assert sum(fast.tokens) < 0.85 * sum(stock.tokens)


def test_the_self_check_catches_a_layer_that_mixes_tokens(tmp_path, caplog):
    results = []
    for cls in (GRPOTrainer, FastTrainer):
        model = build_model()
        model.model.layers[0].mlp.register_forward_hook(lambda module, args, output: output.cumsum(1))
        trainer = build_trainer(cls, tmp_path, model)
        trainer.train()
        results.append(trainer.gradients.steps[0])
    assert [line.split(":")[0] for line in fallbacks(caplog)] == [
        "Using TRL's own path for generation",
        "Using TRL's own path for log-probabilities",
    ]
    torch.testing.assert_close(*results)


def test_images_take_trls_path(tmp_path, caplog, monkeypatch):
    trainer = build_trainer(FastTrainer, tmp_path)
    monkeypatch.setattr(GRPOTrainer, "_get_per_token_logps_and_entropies", lambda *args, **kwargs: (kwargs, None, None))
    ids, pixels = torch.ones(2, 4, dtype=torch.long), torch.zeros(2, 3, 4, 4)
    received, *_ = trainer._get_per_token_logps_and_entropies(trainer.model, ids, ids, 2, pixel_values=pixels)
    assert received["pixel_values"] is pixels
    assert fallbacks(caplog) == ["Using TRL's own path for the whole step: the batch has images."]


@pytest.mark.parametrize("loss_type", ["pacs", "rover"])
def test_pacs_and_rover_share_prompts_and_keep_their_gradient(tmp_path, caplog, loss_type):
    def reward(completions, **_):
        return [float(len(text) % 2) for text in completions]

    trainers = []
    for use_fast_path in (False, True):
        options = {"loss_type": loss_type, "num_iterations": 2, "max_steps": 2}
        trainer = script_completions(build_trainer(MultiAdvTrainer, tmp_path, lora={}, reward=reward, **options))
        trainer.args.use_fast_path = use_fast_path
        trainer.tokens = count_tokens(trainer)
        trainer.train()
        trainers.append(trainer)
    assert_exact_and_shorter(*trainers, caplog)


def test_a_window_that_only_the_mask_knows_about_is_noticed(tmp_path, caplog):
    """The self-check's rows are too short to reach a real window."""
    trainer = build_trainer(FastTrainer, tmp_path, build_model("gemma3_text", sliding_window=512))
    trainer.model.model.layers[0].self_attn.sliding_window = None
    trainer.train()
    (line,) = fallbacks(caplog)
    assert "sliding window" in line


def test_tool_turns_share_their_prompt_and_have_trls_gradient(tiny_model, tmp_path, caplog):
    trainers = []
    for cls in (GRPOTrainer, FastTrainer):
        trainers.append(trainer := tool_user(cls, tiny_model, tmp_path))
        trainer.tokens = count_tokens(trainer)
        trainer.train()
        assert logged(trainer, "tools/call_frequency")[0] > 0
    assert_exact_and_shorter(*trainers, caplog)
    assert_same_metrics(*trainers)


def in_turn(functions, **inputs):
    return functions.pop(0)(**inputs)


def test_tool_turns_are_decoded_as_trl_decodes_them(tiny_model, tmp_path, caplog):
    """The first turn is scripted to call a tool. The model writes the answer, greedily."""
    answers = []
    for cls in (GRPOTrainer, FastTrainer):
        options = {"generation_kwargs": {"do_sample": False, "max_new_tokens": 5}, "script": SCRIPT[2:]}
        options["max_tool_calling_iterations"] = 1
        trainer = agent(tiny_model, tmp_path, [length], trainer=cls, config=GRPOConfig, **options)
        scripted, real = trainer.model.generate, partial(type(trainer.model).generate, trainer.model)
        trainer.model.generate = partial(in_turn, turns := [scripted, real])
        rows = [{"prompt": [{"role": "user", "content": text}]} for text in ["ab"] * 4 + ["c"] * 4]
        answers.append(trainer._generate_and_score_completions(rows)["completion_ids"].tolist())
        assert not turns
    assert answers[0] == answers[1]
    assert (trainer._fast.verdicts, fallbacks(caplog)) == ({"generation": None}, [])


def test_positions_read_from_the_mask_are_noticed_before_any_batch_is_padded(tmp_path, caplog):
    sizes = {"ffn_dim": 32, "word_embed_proj_dim": 32, "dropout": 0.0}
    options = {"per_device_train_batch_size": 4, "max_steps": 2, "prompts": ["abcd", "defg", "a", "abcdefgh"]}
    assert_same_training(*train_both(tmp_path, "opt", sizes, **options))
    (line,) = fallbacks(caplog)
    # Older TRL calls OPT's own forward, which goes around its backbone, and that is noticed first.
    assert "differ from the plain ones" in line or "does not call its backbone" in line


def test_the_shipped_class_at_its_defaults_skips_rows_and_has_trls_gradient(tmp_path, caplog):
    def length(prompts, completions, **_):
        return [0.0 if prompt == "ihg" else len(text) * 10.0 for prompt, text in zip(prompts, completions, strict=True)]

    trainers = []
    for cls, options in ((GRPOTrainer, {"multi_objective_aggregation": "normalize_then_sum"}), (MultiAdvTrainer, {})):
        trainer = script_completions(build_trainer(cls, tmp_path, reward=[reward, length], max_steps=2, **options))
        trainer.tokens = count_tokens(trainer)
        trainer.train()
        trainers.append(trainer)
    assert_exact_and_shorter(*trainers, caplog, tolerance=5e-4)  # The two differ in eps, 1e-6 against 1e-4.
    assert logged(trainers[1], SKIPPED) == [0.25, 0.25]
