"""Made-up complaints to a shop. They have no right answer, so they are for reward models and judges."""

import random
from collections.abc import Iterator
from typing import Any

_SLOTS = {
    "product": "kettle lamp chair printer bicycle camera desk speaker mirror heater guitar fridge tent drill oven",
    "part": "handle cable cover frame switch base",
    "fault": "cracked broken bent loose missing rusty scratched",
    "wish": "refund replacement repair discount",
}
_COMPLAINTS = (
    "My new {product} has a {fault} {part}. Can I get a {wish}?",
    "The {part} of my {product} is {fault}. I would like a {wish}.",
    "Your {product} arrived with a {fault} {part}. Please arrange a {wish}.",
    "I want a {wish}, because the {product} came with a {fault} {part}.",
)


def complaints(seed: int) -> Iterator[dict[str, Any]]:
    """Yield rows such as {"prompt": "My new lamp has a bent base. Can I get a refund?", "product": "lamp"}."""
    rng = random.Random(seed)
    while True:
        words = {slot: rng.choice(choices.split()) for slot, choices in _SLOTS.items()}
        yield {"prompt": rng.choice(_COMPLAINTS).format(**words), "product": words["product"]}
