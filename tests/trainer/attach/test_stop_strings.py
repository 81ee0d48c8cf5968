import pytest
from datasets import Dataset
from transformers import AutoTokenizer

from tests import vllm_stand_in
from tests.trainer.helpers import Recorder, completions_in, make_trainer, prompts, trained

colocated = vllm_stand_in.colocated
STOPS = {"generation_kwargs": {"stop_strings": list("aeiou")}, "max_completion_length": 24, "max_steps": 1}


@pytest.mark.parametrize(("fast", "padding"), [(True, "<pad>"), (False, "<pad>"), (True, "<eos>")])
def test_a_completion_ends_with_its_first_stop_and_is_not_cut_off(tiny_model, tmp_path, fast, padding):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model, pad_token=padding)
    extra = {"processing_class": tokenizer}
    trainer = trained(tiny_model, tmp_path, trainer=Recorder, extra=extra, use_fast_path=fast, **STOPS)
    stops = set(tokenizer.convert_tokens_to_ids(list("aeiou")))
    completions = completions_in(trainer.batches[0])
    assert not any(stops & set(ids[:-1]) for ids in completions)
    assert len({len(ids) for ids in completions if ids[-1] in stops}) > 2 and not trainer._fast.reasons

    scored = trainer.score_held_out(prompts(8), num_generations=4)
    ended = [text.endswith(tuple("aeiou")) for texts in scored.completions for text in texts]
    assert any(ended) and scored.truncated.any() and not scored.truncated.flatten()[ended].any()


def test_a_stop_does_not_begin_in_the_prompt(tiny_model, tmp_path):
    forced = {"stop_strings": "aa", "sequence_bias": [[[13], 100.0]]}  # The model writes only "a".
    dataset = Dataset.from_dict({"prompt": ["a"] * 4})
    trainer = trained(tiny_model, tmp_path, dataset=dataset, trainer=Recorder, generation_kwargs=forced, max_steps=1)
    assert completions_in(trainer.batches[0]) == [[13, 13]] * 16


def test_vllm_gets_them_under_its_own_name(tiny_model, tmp_path, colocated):
    make_trainer(tiny_model, tmp_path, use_vllm=True, **STOPS)
    given = colocated[0].generation_kwargs
    assert given["stop"] == list("aeiou") and "stop_strings" not in given


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mask_truncated_completions": True}, "cannot take `mask_truncated_completions`"),
        ({"use_transformers_continuous_batching": True}, "ignores them"),
        ({"generation_kwargs": {"stop_strings": ["a", ""]}}, "none of them empty"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_loads(tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        make_trainer(str(tmp_path / "absent"), tmp_path, **STOPS | options)
