def seven(completions, **kwargs):
    return [float("7" in text) for text in completions]


def letter(completions, **kwargs):
    return [text.count("a") / 4 for text in completions]
