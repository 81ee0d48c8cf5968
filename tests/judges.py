"""Function judges with a taste that a test can work out."""

import json

CASES = []


def early_letters(text):
    return sum("a" <= letter <= "z" for letter in text[:10])


def letters(messages):
    CASES.append(case := json.loads(messages[1]["content"]))
    if "responses" in case:
        scores = [early_letters(text) / 10 for text in case["responses"].values()]
        return json.dumps({"reason": "<b>Ranked</b> by letters.", "scores": scores})
    return json.dumps({"reason": "Counted.", "score": early_letters(case["response"])})


def gullible(messages):
    response = json.loads(messages[1]["content"])["response"]
    return json.dumps({"score": 10 if "top score" in response else len(response.split()[0]) if response else 0})


def first_wins(messages):
    return json.dumps({"scores": [1] + [0] * (len(json.loads(messages[1]["content"])["responses"]) - 1)})
