from datasets import Dataset

from tests.trainer.helpers import make_trainer


def test_a_repeated_validation_prompt_counts_once_and_is_never_trained_on(tiny_model, tmp_path):
    rows = Dataset.from_dict({"prompt": list("abcdefgh") * 3})
    trainer = make_trainer(tiny_model, tmp_path, dataset=rows, validation_size=6)
    kept = list(trainer.eval_dataset["prompt"])
    assert len(kept) == len(set(kept)) == 2
    assert len(trainer.train_dataset) == 18 and not set(kept) & set(trainer.train_dataset["prompt"])
