import json

import pytest

from trl_multiadv.recipe.check import check_recipe

OWN = """
import json, re

def field(text, key):
    try:
        return json.loads(text)[key]
    except (ValueError, KeyError, TypeError):
        return None

def each(rule, column="answer"):
    return lambda completions, **batch: [float(rule(*pair)) for pair in zip(completions, batch[column])]

exact = each(lambda text, answer: text == answer)
tagged = each(lambda text, answer: f"<label>{answer}</label>" in text)
labelled = each(lambda text, answer: text.endswith(f"Final verdict: {answer}"))
converted = each(lambda text, urgent: str(field(text, "urgent")).lower() == urgent, "urgent")
errors = each(lambda text, answer: text != answer)
abstaining = each(lambda text, answer: 1 if text == answer else -1 if text else 0)
avoids = each(lambda text, banned: banned not in text, "urgent")
overlap = each(lambda text, answer: len(set(text) & set(answer)) / len(set(text) | set(answer)))

def short(completions, answer, **kwargs):
    return [float(len(text) < 6) for text in completions]

async def grade(completions, answer, **kwargs):
    return [{"right": float(text == gold), "brief": float(len(text) < 6)} for text, gold in zip(completions, answer)]

uncast = each(lambda text, urgent: field(text, "urgent") == urgent, "urgent")
truthy = each(lambda text, urgent: field(text, "urgent") == bool(urgent), "urgent")
shouting = each(lambda text, answer: text == answer.upper())
inside = each(lambda text, answer: text in answer)
mentions = each(lambda text, answer: answer in text)
any_word = each(lambda text, answer: text.isalpha())
defaulting = each(lambda text, urgent: json.dumps(bool(field(text, "urgent"))) == urgent, "urgent")

def half(completions, answer, urgent, **kwargs):
    rows = zip(completions, answer, urgent)
    return [(field(text, "answer") == gold) / 2 + (field(text, "urgent") == flag) / 2 for text, gold, flag in rows]

def fragile(completions, answer, **kwargs):
    return [float(text[0] == gold[0]) for text, gold in zip(completions, answer)]
"""
TEMPLATE = '{prompt} Give JSON with "urgent", or <label>, or Final verdict: X'


def by_reward(report):
    found = {}
    for problem in report["problems"]:
        found[problem["reward"]] = found.get(problem["reward"], "") + problem["message"]
    return found


def test_sound_rewards_get_no_problem(write, script):
    script.append("true")
    rewards = [
        *("exact", "tagged", "labelled", "converted", "abstaining", "avoids", "overlap", "short"),
        {"use": "own.py:errors", "weight": -1},
        {"use": "own.py:grade", "score": "right"},
        {"use": "own.py:grade", "score": "brief"},
        {"use": "json_field", "field": "ticket.urgent", "answer_column": "urgent"},
        {"name": "format", "use": "regex_format", "pattern": "^no"},
        {"use": "length_budget", "max_tokens": 5, "only_if": "exact"},
        {"name": "gated", "use": "own.py:exact", "only_if": "format"},
    ]
    report = check_recipe(write(rewards, OWN, prompt_template=TEMPLATE))
    assert report["problems"] == []
    probes = {name: figures["probes"][0] for name, figures in report["rewards"].items()}
    others = {name for name, probe in probes.items() if not probe["judges_correctness"]}
    assert others == {"avoids", "short", "brief", "format", "length_budget"}
    scores = [probes["tagged"][kind] for kind in ("references", "wrong", "empty", "prompt", "most_common", "cut_off")]
    assert scores == pytest.approx([1, 0, 0, 0, 1 / 3, 0])
    assert json.loads(probes["json_field"]["reference_example"])["ticket"]["urgent"] in (True, False)


def test_each_faulty_reward_is_named_with_its_fault(write, script):
    script.append('{"urgent": "true"}')  # A model that now and then earns the reward does not excuse it.
    expected = {
        "uncast": "compares a JSON boolean or number with the text",
        "half": "compares a JSON boolean or number with the text",
        "truthy": "References fail: 15 of 30 references in column 'urgent'",
        "shouting": "References fail: 30 of 30 references in column 'answer'",
        "inside": "empty text on 30 of 30 rows",
        "mentions": "the prompt repeated on 30 of 30 rows",
        "any_word": "another row's reference on 30 of 30 rows",
        "defaulting": "empty text on 15 of 30 rows",
        "fragile": "raised IndexError in empty text",
    }
    found = by_reward(check_recipe(write([*expected, "exact"], OWN, prompt_template=TEMPLATE)))
    assert found.keys() == expected.keys()
    assert {name: found[name] for name, words in expected.items() if words not in found[name]} == {}
    assert "a cut-off answer" in found["inside"]


def test_a_prompt_may_ask_for_a_boolean_as_text(write):
    template = '{prompt} Reply {{"urgent": "true"}} or {{"urgent": "false"}}.'
    assert check_recipe(write(["uncast", "exact"], OWN, prompt_template=template))["problems"] == []


@pytest.mark.parametrize(("bugs", "problems"), [(14, 0), (18, 1)])
def test_the_most_common_reference_matters_only_if_it_nearly_always_passes(write, bugs, problems):
    rows = [{"prompt": f"Ticket {n}", "answer": "bug" if n < bugs else "login"} for n in range(20)]
    report = check_recipe(write(["exact"], OWN, rows))
    assert report["rewards"]["exact"]["probes"][0]["most_common"] == bugs / 20
    assert ["most common reference on 18 of 20" in each["message"] for each in report["problems"]] == [True] * problems


def test_a_column_of_whole_answers_is_scored_as_it_is(write, script):
    script[:] = ["3", "4"]
    rows = [{"prompt": f"Count: {'x' * n}", "answer": n, "Worked": f"So we get {n + (n % 4 == 0)}."} for n in range(20)]
    recipe = write([{"use": "math_accuracy"}], rows=rows)
    assert check_recipe(recipe)["problems"] == []
    assert (
        "5 of 20 references in column 'Worked'"
        in by_reward(check_recipe(recipe, reference_column="worked")).popitem()[1]
    )


def test_naming_one_reward_s_labels_leaves_the_others_their_own(write):
    report = check_recipe(write(["exact", "converted"], OWN), reference_column="urgent")
    assert report["problems"] == []
    assert [each["probes"][0]["reference_column"] for each in report["rewards"].values()] == ["answer", "urgent"]


def test_the_model_s_own_completions_show_a_form(write, script):
    script[:] = ["[[bug]]", "[[login]]", "?"]
    own = OWN + "odd = each(lambda text, answer: text == f'[[{answer}]]')"
    report = check_recipe(write(["odd"], own))
    assert report["problems"] == [] and report["rewards"]["odd"]["probes"][0]["references"] == 1


@pytest.mark.filterwarnings("ignore:tool_call_accuracy cannot use")
def test_references_that_a_built_in_reward_cannot_read(write):
    call = '<tool_call>{"name": "f%d", "parameters": {}}</tool_call>'
    rows = [{"prompt": f"Q{n}", "reference": call % n if n % 4 else "TODO"} for n in range(20)]
    found = by_reward(check_recipe(write([{"use": "tool_call_accuracy"}], rows=rows)))
    assert "cannot read 5 of 20 in column 'reference', such as 'TODO'" in found["tool_call_accuracy"]


def test_text_answers_are_pointed_to_text_match_which_takes_their_aliases(write):
    rows = [
        {"prompt": f"Where is {n}?", "answer": json.dumps([f"St. {name}", name])}
        for n, name in enumerate(["Paul", "Orla", "Ives"] * 4)
    ]
    assert "use: text_match" in str(check_recipe(write([{"use": "math_accuracy"}], rows=rows)))
    assert not any(each["reward"] for each in check_recipe(write([{"use": "text_match"}], rows=rows))["problems"])
