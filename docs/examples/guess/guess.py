"""Find one of four words in two guesses, with a hint after the first. Run this file to write games.csv."""

import csv
import random
import re
from pathlib import Path

KINDS = {
    "an animal": "dog cat horse lion rabbit sheep mouse tiger",
    "a fruit": "apple banana lemon pear cherry grape peach mango",
    "a colour": "red blue green yellow black white purple pink",
    "a city": "London Paris Tokyo Rome Berlin Madrid Boston Cairo",
}


class Guess:
    def reset(self, words, secret, **row):
        self.words, self.secret, self.left = set(words.lower().split(", ")), secret, 2

    def step(self, reply):
        """A move names one of the words, in at most four words. Any other reply loses the game."""
        said = re.findall(r"\w+", reply.lower())
        invalid = len(self.words & set(said)) != 1 or len(said) > 4
        won = not invalid and self.secret.lower() in said
        self.left -= 1
        kind = next(kind for kind, words in KINDS.items() if self.secret in words.split())
        is_over = won or invalid or not self.left
        return (
            "" if is_over else f"No. Pick the word that is {kind}.",
            {"won": won, "invalid": invalid},
            is_over,
            False,
            {},
        )


if __name__ == "__main__":
    rng = random.Random(0)
    with Path(__file__).with_name("games.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["words", "secret"])
        for _ in range(400):
            words = rng.sample([rng.choice(each.split()) for each in KINDS.values()], 4)
            table.writerow([", ".join(words), rng.choice(words)])
