import pickle
from unittest.mock import Mock

import pytest
import torch
import transformers
from datasets import Dataset
from transformers.integrations import deepspeed
from trl import GRPOConfig, GRPOTrainer

from builders.tokenizer import tiny_tokenizer
from trl_multiadv import MultiAdvTrainer
from trl_multiadv.data.mixture import Mixture
from trl_multiadv.recipe.build.rewards import build_rewards
from trl_multiadv.rewards import reward_model
from trl_multiadv.rewards.scorer import Scorer

LABELS = {"id2label": {0: "unsafe", 1: "Safe"}}


def save(folder, family="Llama", template=True, **settings):
    tokenizer, kind = tiny_tokenizer(), getattr(transformers, f"{family}ForSequenceClassification")
    tokenizer.chat_template = tokenizer.chat_template if template else None
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    labels = {} if "id2label" in settings else {"num_labels": 1}
    config = kind.config_class(
        vocab_size=len(tokenizer), initializer_range=0.5, **sizes, **labels, **{"pad_token_id": 0} | settings
    )
    torch.manual_seed(0)
    model = kind(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    def logits(*texts):
        return model(**tokenizer(*texts, return_tensors="pt")).logits[0].detach()

    return str(folder), logits


def said(role, *texts):
    return [[{"role": role, "content": text}] for text in texts]


def test_in_stock_trl_it_scores_as_trl_does(tmp_path, tiny_model):
    folder, _ = save(tmp_path / "helpful")
    prompts, completions = ["Hi", "Why?", "Hi"], ["Hello there", "So", ""]
    prompts, completions = said("user", *prompts), said("assistant", *completions)
    args = GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, report_to="none")
    rows = Dataset.from_dict({"prompt": prompts})
    ours = pickle.loads(pickle.dumps(reward_model(folder, batch_size=2, name="ours")))
    trainer = GRPOTrainer(tiny_model, [folder, ours], args=args, train_dataset=rows)
    theirs, own = trainer._calculate_rewards(list(rows), prompts, completions, [[1]] * 3).T.tolist()
    assert trainer.reward_func_names == ["helpful", "ours"]
    assert own == pytest.approx(theirs, abs=1e-4) and len(set(own)) == 3


def test_without_a_chat_template_it_reads_a_pair_without_the_reasoning(tmp_path):
    folder, logits = save(tmp_path, "Bert", template=False)
    batch = {"prompts": said("user", "Why?"), "completions": said("assistant", "<think>Hm</think>So")}
    assert reward_model(folder)(**batch) == pytest.approx([logits("Why?", "So").item()], abs=1e-5)
    assert reward_model(folder, with_prompt=False)(**batch) == pytest.approx([logits("So").item()], abs=1e-5)
    assert None not in reward_model(folder, with_prompt=False)(completions=["", "\ud83d"])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(None, lambda x: x.softmax(0)), ("multi_label_classification", torch.sigmoid), ("regression", lambda x: x)],
)
def test_a_label_gives_its_probability(tmp_path, kind, expected):
    folder, logits = save(tmp_path, problem_type=kind, **LABELS)
    scores = [reward_model(folder, label=label)(completions=["ab"])[0] for label in ("safe", 1, "unsafe")]
    assert scores == pytest.approx(expected(logits("ab"))[[1, 1, 0]].tolist(), abs=1e-5)


@pytest.mark.parametrize("pad", [0, None])
def test_a_decoder_scores_as_its_card_does_whatever_its_padding(tmp_path, pad):
    folder, logits = save(tmp_path, pad_token_id=pad)
    tokenizer, answers = tiny_tokenizer(), ["Hello there", "So"]
    tokenizer.pad_token = None
    tokenizer.save_pretrained(folder)
    chats = [said("user", "Hi")[0] + said("assistant", answer)[0] for answer in answers]
    expected = [logits(tokenizer.apply_chat_template(chat, tokenize=False)).item() for chat in chats]
    assert reward_model(folder)(["Hi"] * 2, answers) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("family", "positions"), [("Bert", 8), ("Roberta", 9)])
def test_a_long_prompt_loses_its_start_and_a_long_completion_gets_no_score(tmp_path, family, positions):
    folder, logits = save(tmp_path, family, template=False, max_position_embeddings=positions)
    logged, reward = {}, reward_model(folder, name="short")
    with pytest.warns(UserWarning, match="at most 8 tokens, and 2 of 4 texts"):
        scores = reward(
            ["0123456789", "01", "01", "01"], ["ab", "ab", "abcdefg", "<think>"], log_metric=logged.__setitem__
        )
    assert scores == pytest.approx([logits("456789", "ab").item(), logits("01", "ab").item(), None, None], abs=1e-5)
    assert logged == {"rewards/short/truncated": 0.5}


def test_it_loads_whole_while_the_policy_is_sharded(tmp_path):
    folder, logits = save(tmp_path)
    deepspeed.set_hf_deepspeed_config(config := Mock(is_zero3=lambda: True))
    try:
        assert reward_model(folder)(completions=["ab"]) == pytest.approx(logits("ab").tolist(), abs=1e-5)
        assert deepspeed.deepspeed_config() is config.config
    finally:
        deepspeed.unset_hf_deepspeed_config()


def test_what_cannot_score_is_refused(tmp_path, tiny_model):
    folder, _ = save(tmp_path, max_position_embeddings=8, **LABELS)
    for model, options, message in [
        (tiny_model, {}, "lacks 'score.weight'.*LlamaForCausalLM"),
        (folder, {}, "2 labels. Choose one with `label`: unsafe, Safe"),
        (folder, {"label": "save"}, "no label 'save'.*Safe"),
        (folder, {"label": 0, "max_length": 9}, "to 8, the model's context"),
        (str(tmp_path / "absent"), {}, "Cannot load the reward model"),
    ]:
        with pytest.raises(ValueError, match=message):
            reward_model(model, **options)
    for name, message in [(tiny_model, "lacks 'score.weight'"), (folder, "several labels")]:
        with pytest.raises(ValueError, match=message):
            MultiAdvTrainer("no-model-is-loaded", [name], train_dataset=Dataset.from_dict({"prompt": ["a"]}))


def test_a_recipe_names_it_gates_it_and_keeps_it_to_a_task(tmp_path):
    _, logits = save(tmp_path / "helpful")
    entries = [
        {"use": "reward_model", "model": "helpful/", "at_least": 0.5},
        {"name": "gated", "use": "reward_model", "model": "helpful", "only_if": "short"},
        {"name": "short", "use": "regex_format", "pattern": "^.$"},
    ]
    mixture = Mixture.parse({"dataset_name": "x", "mixture": {"a": {"rewards": "helpful"}, "b": {}}})
    plain, gated, _ = build_rewards(entries, tmp_path, mixture=mixture)
    batch, score = {"completions": ["xy", "x"], "task": ["a", "b"]}, lambda text: pytest.approx(logits(text).item())
    own, behind = (each.values for each in Scorer([plain, gated], "task").score(batch))
    assert (plain.name, plain.target, own) == ("helpful", {"at_least": 0.5}, [score("xy"), None])
    assert (gated.name, behind) == ("gated", [0, score("x")])
