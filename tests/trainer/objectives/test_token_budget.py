import pytest

from builders.parity import FastTrainer, build_trainer, script_completions, watch_gradients
from tests import dumps
from tests.fast.setups import assert_same_metrics, assert_same_training, logged, train_both
from tests.trainer.attach.test_vllm import engines  # noqa: F401
from tests.trainer.sources.test_recorded import make  # noqa: F401
from trl_multiadv import MultiAdvConfig, MultiAdvTrainer

PASSES = "fast_path/passes"
OFF_POLICY = {"lora": {}, "beta": 0.3, "num_iterations": 2, "max_steps": 2}
long = pytest.mark.long


def compare(folder, tokens, **options):
    options = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, **options}
    stock, fast = train_both(folder, own={"micro_batch_tokens": tokens}, **options)
    assert_same_training(stock, fast)
    assert_same_metrics(stock, fast)
    return fast


@pytest.mark.parametrize(
    "options",
    [
        {"loss_type": "bnpo", **OFF_POLICY},
        {"loss_type": "grpo", "mask_truncated_completions": True, "gradient_checkpointing": True},
        *(pytest.param({"loss_type": n, **OFF_POLICY}, marks=long) for n in ("dapo", "dr_grpo", "luspo", "vespo")),
        pytest.param({"steps_per_generation": 2, "kind": "gpt2", "pad_to_multiple_of": 4}, marks=long),
        pytest.param({"steps_per_generation": 4, "gradient_accumulation_steps": 2, "max_steps": 3}, marks=long),
        pytest.param({"kind": "lfm2"}, marks=long),
    ],
    ids=str,
)
def test_passes_within_the_budget_have_trls_gradient_and_metrics(tmp_path, options):
    fast = compare(tmp_path, 40, **options)
    assert max(fast.tokens) <= 40
    assert max(logged(fast, PASSES)) > 1


def test_a_large_budget_takes_all_micro_batches_in_one_pass_without_the_idle_rows(tmp_path):
    fast = compare(tmp_path, 1000)
    assert (len(fast.tokens), logged(fast, PASSES), logged(fast, "fast_path/frac_rows_skipped")) == (1, [1], [7 / 16])


@long
def test_rows_over_the_budget_and_steps_without_advantages_are_trained(tmp_path):
    assert logged(compare(tmp_path, 1), PASSES) == [16 - 7]
    _, fast = train_both(tmp_path, prompts=["ihg"] * 4, own={"micro_batch_tokens": 60})
    assert (fast.tokens, fast.gradients.steps[0].count_nonzero()) == ([1], 0)


@long
def test_vllms_correction_keeps_its_gradient(engines, tmp_path):  # noqa: F811
    options = {"use_vllm": True, "vllm_importance_sampling_mode": "token_truncate"}
    compare(tmp_path, 60, model_options={"vocab_size": 100}, **options)


@long
def test_recorded_rollouts_keep_their_gradient(make, tmp_path):  # noqa: F811
    dump, options = dumps.log(tmp_path / "dump"), {"per_device_train_batch_size": 10, "gradient_accumulation_steps": 2}
    options["optim"] = "sgd"  # Adam would make a whole step of the rounding in a gradient near 0.
    by_rows, by_tokens = (watch_gradients(make(dump, max_steps=2, micro_batch_tokens=n, **options)) for n in (None, 20))
    by_rows.train()
    by_tokens.train()
    assert_same_training(by_rows, by_tokens)
    assert min(logged(by_tokens, PASSES)) > 2


def test_the_old_and_reference_passes_keep_to_the_budget_too(tmp_path):
    trainer = build_trainer(FastTrainer, tmp_path, own={"micro_batch_tokens": 40}, **OFF_POLICY)
    trainer._fast.verdicts.update({"generation": None, "log-probabilities": None})
    sizes = []
    trainer.model.get_input_embeddings().register_forward_pre_hook(lambda _, args: sizes.append(args[0].numel()))
    script_completions(trainer).train()
    assert 30 < max(sizes) <= 40


@long
def test_a_bound_on_the_kl_steers_as_without_the_budget(tmp_path):
    betas = []
    for tokens in (None, 60):
        own = {"kl_at_most": 0.05, "micro_batch_tokens": tokens}
        # With bnpo, the micro-batches are TRL's on both sides.
        trainer = build_trainer(FastTrainer, tmp_path, lora={}, own=own, max_steps=3, loss_type="bnpo")
        script_completions(trainer).train()
        betas.append(logged(trainer, "beta"))
    assert betas[1] == pytest.approx(betas[0], rel=1e-4) and len(set(betas[0])) == 3


def test_a_term_that_a_subclass_adds_is_not_lost_in_silence(tmp_path):
    class Decayed(FastTrainer):
        def compute_loss(self, model, *args, **kwargs):
            return super().compute_loss(model, *args, **kwargs) + next(model.parameters()).norm()

    with pytest.raises(ValueError, match="a term that a subclass adds"):
        script_completions(build_trainer(Decayed, tmp_path, own={"micro_batch_tokens": 60})).train()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"micro_batch_tokens": 0}, "micro_batch_tokens"),
        ({"micro_batch_tokens": 9, "top_entropy_quantile": 0.2}, "cannot take `top_entropy_quantile`"),
        ({"micro_batch_tokens": 9, "loss_type": "pacs"}, "cannot take loss_type='pacs'"),
        ({"micro_batch_tokens": 9, "use_fast_path": False}, "cannot take `use_fast_path=False`"),
        ({"use_cuda_graphs": True, "use_vllm": True}, "`use_cuda_graphs` cannot take `use_vllm`"),
    ],
)
def test_what_would_not_be_applied_is_refused_before_the_model_loads(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        MultiAdvTrainer("no-such-model", lambda **_: [], MultiAdvConfig(str(tmp_path), use_cpu=True, **options))


@pytest.mark.gpu
def test_cuda_has_trls_gradient_within_a_budget(tmp_path):
    options = {"use_cpu": False, "gradient_checkpointing": True, "own": {"micro_batch_tokens": 60}, **OFF_POLICY}
    assert_same_training(*train_both(tmp_path, **options), tolerance=1e-3)
