"""Keep text from users' data as text, wherever it is shown."""


def printable(value: object) -> str:
    """Spell out control characters (`\\x1b`, `\\n`, direction overrides), which a terminal would act on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(value))
