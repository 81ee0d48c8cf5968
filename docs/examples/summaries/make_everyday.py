"""Write everyday.csv: made-up prompts that have nothing to do with tickets."""

import itertools
from pathlib import Path

FORMS = (
    "Tell me one fact about {}.|Why do people like {}?|Write a line of a poem about {}.|How can I learn more about {}?|"
    "Explain {} to a child.|What is a common mistake about {}?|Ask me a question about {}.|Give me some advice on {}."
)
TOPICS = (
    "gardening chess baking volcanoes jazz camping whales painting football astronomy sleep tea trains bees cycling "
    "history swimming photography rivers languages yoga dinosaurs knitting weather libraries mountains cooking birds"
)
lines = (form.format(topic) for form, topic in itertools.product(FORMS.split("|"), TOPICS.split()))
Path(__file__).with_name("everyday.csv").write_text("\n".join(["prompt", *lines, ""]))
