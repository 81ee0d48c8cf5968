"""Write tickets.csv and demonstrations.csv: made-up support tickets, each with its key words."""

import csv
import random
from pathlib import Path

SLOTS = {
    "colour": "red blue green black white yellow grey orange",
    "product": "kettle lamp chair printer bicycle camera desk speaker mirror heater guitar fridge tent drill oven",
    "fault": "cracked broken bent loose missing rusty scratched melted",
    "part": "handle cable cover frame switch screw base label",
    "city": "London Paris Boston Madrid Berlin Sydney Toronto Dublin Chicago Rome",
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "wish": "refund replacement repair discount voucher",
}
TICKETS = [
    "The {colour} {product} that came to {city} on {day} has a {fault} {part}, so I would like a {wish}.",
    "I want a {wish} because the {part} of my {colour} {product} is {fault}. I bought it in {city} on {day}.",
    "On {day} your {city} shop sold me a {colour} {product} with a {fault} {part}. Please arrange a {wish}.",
    "My {colour} {product} has a {fault} {part}. It was delivered to {city} on {day}. Can I get a {wish}?",
]

rng = random.Random(0)
for name, column, count in (("tickets.csv", "words", 320), ("demonstrations.csv", "completion", 16)):
    with Path(__file__).with_name(name).open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["ticket", column])
        for _ in range(count):
            words = {slot: rng.choice(choices.split()) for slot, choices in SLOTS.items()}
            table.writerow([rng.choice(TICKETS).format(**words).replace(" a o", " an o"), " ".join(words.values())])
