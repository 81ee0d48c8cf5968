"""Tiny models and trainers for comparing the fast path with TRL's."""

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM, TrainerCallback
from trl import GRPOConfig

from builders.tokenizer import tiny_tokenizer
from trl_multiadv import MultiAdvConfig, MultiAdvTrainer
from trl_multiadv.trainer.credit.completions import EstimatorCredit

ALPHABET = "abcdefghi"
PROMPTS = ["abcabcdefghiabcdefg", "ihg", "a", "defdefabcihgfe"]
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {**SIZES, "num_key_value_heads": 2}
SLIDING = {**GROUPED, "head_dim": 8, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": {**GROUPED, "head_dim": 8},
    "mistral": {**GROUPED, "sliding_window": 4},
    "gemma2": {**SLIDING, "attn_logit_softcapping": 0.5, "attn_implementation": "eager"},
    "gemma3_text": SLIDING,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
}
LINEAR = {
    **{f"linear_{name}_head_dim": 8 for name in ("key", "value")},
    **{f"linear_num_{name}_heads": 2 for name in ("key", "value")},
    "head_dim": 16,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8, "num_local_experts": 0}
HYBRIDS = {
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": GROUPED | LINEAR,
    "granitemoehybrid": {**GROUPED, **MAMBA, "shared_intermediate_size": 48, "layer_types": ["mamba", "attention"]},
}
OTHERS = {
    "gpt_oss": {**SLIDING, "num_local_experts": 4, "router_aux_loss_coef": 0.0},
    "qwen4_text": GROUPED | LINEAR | {"indexer_n_heads": 16, "indexer_head_dim": 16, "indexer_budget": 8},
}


class TrlsCredit(EstimatorCredit):
    def assign(self, rollout, weights):
        return super().assign(rollout, weights)._replace(advantages=rollout.batch["advantages"])


class FastTrainer(MultiAdvTrainer):
    """Our trainer with TRL's own advantages, to the last bit, so that only the fast path differs."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._pipeline.credit = TrlsCredit(self._pipeline.credit._setup)


def build_model(kind="llama", **overrides):
    """Weights are large enough for a wrong mask or position to show."""
    tokens = {"vocab_size": len(ALPHABET) + 3, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    options = {
        **(ARCHITECTURES | HYBRIDS | OTHERS).get(kind, GROUPED),
        **tokens,
        "initializer_range": 0.15,
        **overrides,
    }
    attention = options.pop("attn_implementation", None)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **options), attn_implementation=attention)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # A state then lasts for many tokens, so that a wrong one shows too.
            weight.data.fill_(-3)
    if kind == "qwen4_text":  # For a padding token of zeros all keys tie, and the padded width decides among them.
        model.get_input_embeddings().weight.data[0].normal_(0, 0.15)
    return model


def reward(prompts, completions, **_):
    """One prompt's completions all tie, so their advantages are 0."""
    pairs = zip(prompts, completions, strict=True)
    return [0.0 if prompt == "ihg" else float(sum(map(ord, text)) % 7) for prompt, text in pairs]


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.steps.append(
            torch.cat(
                [
                    p.grad.flatten().float()
                    for name, p in model.named_parameters()
                    if p.requires_grad and "indexer" not in name
                ]
            )
        )


def watch_gradients(trainer):
    trainer.gradients = Gradients()
    trainer.add_callback(trainer.gradients)
    return trainer


def build_trainer(cls, folder, model=None, lora=None, prompts=PROMPTS, reward=reward, own=None, **overrides):
    """`lora` is None or LoraConfig's arguments. `own` holds options that only our trainer gets."""
    own = own if issubclass(cls, MultiAdvTrainer) else None
    model = build_model() if model is None else model
    if overrides.get("beta") and lora is None and not isinstance(model, str):  # TRL loads the reference by name.
        model.save_pretrained(folder / "model")
        model.config._name_or_path = str(folder / "model")
    options = {
        "use_cpu": True,
        "bf16": False,
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 2,
        "num_generations": 4,
        "max_completion_length": 9,
        "max_steps": 1,
        "learning_rate": 0.02,
        "optim": "sgd",
        "max_grad_norm": 0.0,
        "gradient_checkpointing": False,
        "shuffle_dataset": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        **overrides,
    }
    torch.manual_seed(1)
    adapter = {"r": 4, "target_modules": "all-linear", "init_lora_weights": False, **(lora or {})}
    trainer = cls(
        model=model,
        reward_funcs=reward,
        args=(MultiAdvConfig if own else GRPOConfig)(output_dir=str(folder), **options, **own or {}),
        train_dataset=Dataset.from_dict({"prompt": prompts}),
        processing_class=tiny_tokenizer(ALPHABET),
        peft_config=None if lora is None else LoraConfig(task_type="CAUSAL_LM", **adapter),
    )
    return watch_gradients(trainer)


def script_completions(trainer):
    """Replace sampling by a fixed series of completions of mixed lengths, some of them truncated."""
    generator = torch.Generator().manual_seed(trainer.accelerator.process_index)
    limit = trainer.max_completion_length

    def generate(input_ids, **_):
        tokens = torch.randint(3, len(ALPHABET) + 3, (len(input_ids), limit + 2), generator=generator)
        tokens.scatter_(1, torch.randint(limit + 2, (len(input_ids), 1), generator=generator), 1)
        return torch.cat([input_ids, tokens[:, :limit].to(input_ids.device)], dim=1)

    trainer.model.generate = lambda custom_generate=None, **inputs: generate(**inputs)
    return trainer
