import re


def kept(completions, ticket, words, **kwargs):
    """The share of a ticket's key words that its summary keeps. A copy of the whole ticket is no summary."""
    scores = []
    for completion, original, keys in zip(completions, ticket, words, strict=True):
        summary, wanted = completion[0]["content"].lower(), set(keys.lower().split())
        found = wanted & set(re.findall(r"\w+", summary))
        scores.append(0.0 if original.lower() in summary else len(found) / len(wanted))
    return scores
