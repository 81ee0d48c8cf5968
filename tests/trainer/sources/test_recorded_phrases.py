import random

from trl_multiadv.trainer.sources.recorded.phrases import Phrases


def test_phrases_are_found_as_by_a_plain_search():
    rng = random.Random(0)

    def words(most):
        return " ".join(rng.choices(["a", "ab", "b", "!", "\x01"], k=rng.randint(1, most)))

    for _ in range(500):
        phrases, text = [words(4) for _ in range(rng.randint(0, 30))], words(12)
        assert set(Phrases(phrases).within(text)) == {each for each in phrases if f" {each} " in f" {text} "}
