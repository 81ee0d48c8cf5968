import re


def kept(completions, words, **kwargs):
    """The share of a ticket's key words that its summary keeps."""
    said = [set(re.findall(r"\w+", completion[0]["content"].lower())) for completion in completions]
    wanted = [set(each.lower().split()) for each in words]
    return [len(keys & own) / len(keys) for keys, own in zip(wanted, said, strict=True)]
