"""The judge against the errors and replies of OpenAI's chat completions API."""

import json
import logging
import time
import traceback
from base64 import b64encode
from functools import partial

import pytest

from trl_multiadv import rewards
from trl_multiadv.recipe.build.rewards import build_rewards
from trl_multiadv.rewards import checklist
from trl_multiadv.rewards.judges.server import JudgeServer

KEY = "sk-Zq81xLm4Vt7/Rb2+Nw9Kc5"


def error(status, message, code=None, param=None):
    return status, {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}}


def choice(finish_reason="stop", **message):
    return 200, {"choices": [{"finish_reason": finish_reason, "message": {"content": None, **message}}]}


def judged(body):
    return json.loads(body["messages"][1]["content"])["response"]


def judge(url, **options):
    return checklist(url, model="small", requirements=["It is kind."], **{"retries": 0, **options})


@pytest.mark.parametrize("param", ["temperature", None])
def test_temperature_is_left_out_once_a_model_has_refused_it(server, param):
    refusal = error(400, "'temperature' does not support 0 with this model.", "unsupported_value", param)
    server.answer = lambda body: refusal if "temperature" in body else "YES"
    assert judge(server.url, concurrency=1)(completions=["a", "b"]) == [1, 1]
    assert [body.get("temperature") for *_, body in server.requests] == [0, None, None]


def test_an_error_that_quotes_the_word_leaves_the_temperature_at_zero(server):
    server.answer = lambda body: error(400, "Filtered: temperature") if judged(body) == "temperature" else "YES"
    with pytest.warns(UserWarning, match="Filtered"):
        assert judge(server.url, concurrency=1)(completions=["temperature", "a"]) == [None, 1]
    assert server.requests[-1][2]["temperature"] == 0


def test_retry_after_is_waited_for(server):
    times = []

    def answer(body):
        times.append(time.monotonic())
        return "YES" if len(times) > 1 else (*error(429, "Slow down.", "rate_limit_exceeded"), ("Retry-After", "1"))

    server.answer = answer
    assert judge(server.url, retries=1, timeout=0.9)(completions=["a"]) == [1]
    assert times[1] - times[0] >= 1


def test_content_in_parts_is_read_without_the_reasoning(server):
    parts = [{"type": "reasoning", "text": "No?"}, {"type": "text", "text": "Y"}, {"type": "text", "text": "es"}]
    server.answer = lambda body: choice(content=parts)
    assert judge(server.url)(completions=["a"]) == [1]
    assert server.requests[0][1] is None  # No key is set, so none is sent.


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (choice(refusal="I must say no"), "declined to judge: I must say no"),
        (choice(content=[{"type": "refusal", "refusal": "Sorry, no"}]), "declined to judge: Sorry, no"),
        (choice("content_filter", content="No"), "content_filter"),
        (choice("length", content="One might say yes"), "token limit"),
        (choice(content="<think>At first sight, yes"), "no clear verdict"),
        ((200, {"error": {"message": "Upstream is down"}}), "Upstream is down"),
        ((200, "<html>Sign in</html>"), "not a chat completion: <html>Sign in"),
        ((502, "Bad gateway"), "HTTP 502: Bad gateway"),
        (error(429, "Slow down", "rate_limit_exceeded"), "HTTP 429: Slow down"),
        (error(400, "Too many tokens", "context_length_exceeded"), "HTTP 400: Too many tokens"),
        ((400, {"object": "error", "message": "Too long", "code": 400}), "HTTP 400: Too long"),
        (error(403, "Flagged by moderation"), "HTTP 403: Flagged"),
        ((413, ""), "HTTP 413"),
    ],
)
def test_a_fault_with_one_completion_costs_only_that_one(server, reply, message):
    server.answer = lambda body: reply if judged(body) == "odd" else "YES"
    with pytest.warns(UserWarning, match=message):
        assert judge(server.url)(completions=["odd", "a", "\ud83d"]) == [None, 1, 1]


@pytest.mark.parametrize(
    ("status", "code", "requests"),
    [
        (401, "invalid_api_key", 1),
        (402, None, 1),
        (404, "model_not_found", 1),
        (429, "insufficient_quota", 1),
        (403, "unsupported_country_region_territory", 2),
        (400, None, 2),
    ],
)
def test_a_permanent_refusal_raises_at_once_with_the_servers_message(server, status, code, requests):
    server.answer = lambda body: error(status, "Not for you.", code)
    reward = judge(server.url, concurrency=1)
    with pytest.raises(ValueError, match=f"HTTP {status}: Not for you"):
        reward(completions=list("abcdef"))
    assert len(server.requests) == requests
    server.answer = lambda body: "YES"
    assert reward(completions=["a"]) == [1]


@pytest.mark.parametrize("status", [200, 401, 500])
@pytest.mark.parametrize("place", ["variable", "query", "userinfo"])
def test_a_key_reaches_the_server_and_no_message(server, monkeypatch, caplog, recwarn, place, status):
    quoted = KEY.replace("/", "%2F").replace("+", "%2B")
    basic = b64encode(f"me:{KEY}".encode()).decode()
    url, sent = {
        "variable": (server.url, ("/v1/chat/completions", f"Bearer {KEY}")),
        "query": (f"{server.url}?key={quoted}", (f"/v1/chat/completions?key={quoted}", None)),
        "userinfo": (server.url.replace("//", f"//me:{quoted}@"), ("/v1/chat/completions", f"Basic {basic}")),
    }[place]
    if place == "variable":
        monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\n")
    server.answer = lambda body: error(status, f"Bad key {KEY} or {KEY[:14]}... in {server.requests[-1][:2]}")
    caplog.set_level(logging.DEBUG)
    reward = judge(url, api_key_env="OPENAI_API_KEY")
    with pytest.raises(ValueError, match=r"Bad key \*\*\*") as raised:
        for _ in range(3):
            reward(completions=["a"])
    assert server.requests[0][:2] == sent
    said = [*traceback.format_exception(raised.value), caplog.text, repr(reward), *(str(w.message) for w in recwarn)]
    assert not [text for text in said if "Zq81" in text or "Nw9K" in text or basic in text]


def test_a_key_with_a_line_break_is_refused_unseen(server, monkeypatch):
    make = partial(judge, server.url, api_key_env="OPENAI_API_KEY")
    made_earlier = make()
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    for use in (make, lambda: made_earlier(completions=["a"])):
        with pytest.raises(ValueError, match="key in OPENAI_API_KEY has a line break") as raised:
            use()
        assert "Zq81" not in "".join(traceback.format_exception(raised.value))
    assert server.requests == []


def test_the_key_is_hidden_in_a_functions_error_too(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.warns(UserWarning, match=r"KeyError: '\*\*\*"):
        assert checklist(lambda *question: {}[KEY], requirements=["a"], retries=0)(completions=["a"]) == [None]


@pytest.mark.parametrize(
    "url", ["htps://judge.invalid?key=Zq81", "judge.invalid:80/v1?key=Zq81", "http://me:Zq81/x@judge.invalid", ["Zq81"]]
)
def test_a_mistyped_url_is_not_quoted(url):
    with pytest.raises(ValueError, match="judge must be a function or") as raised:
        build_rewards([{"use": "checklist", "judge": url, "model": "small"}])
    assert "Zq81" not in "".join(traceback.format_exception(raised.value))


def test_structured_output_and_a_token_limit_are_asked_for_and_tokens_are_logged(server):
    usage, logged = {"prompt_tokens": 70, "completion_tokens": 9, "details": None}, {}
    server.answer = lambda body: (200, choice(content='{"reason": "Fine.", "score": 4}')[1] | {"usage": usage})
    reward = rewards.judge(server.url, model="small", range=[1, 5], max_tokens=99)
    assert reward(completions=["a", "b", "a"], log_metric=logged.__setitem__) == [0.75] * 3
    body = server.requests[0][2]
    schema = body["response_format"]["json_schema"]["schema"]
    assert (body["max_tokens"], schema["properties"]["score"]) == (99, {"type": "integer", "minimum": 1, "maximum": 5})
    counts = {"calls": 2, "cached": 1, "failed": 0, "prompt_tokens": 140, "completion_tokens": 18}
    assert logged == {f"judges/judge/{key}": count for key, count in counts.items()}


@pytest.mark.parametrize(("message", "wasted"), [("response_format is unavailable", 1), ("Bad request", 2)])
def test_a_server_without_structured_output_is_asked_in_plain_text_from_then_on(server, message, wasted):
    server.answer = lambda body: error(400, message) if "response_format" in body else 'So: {"met": true}'
    assert judge(server.url, concurrency=1)(completions=["a", "b"]) == [1, 1]
    assert ["response_format" in body for *_, body in server.requests] == [True] + [False] * (1 + wasted)


def test_a_model_that_refuses_max_tokens_gets_the_limit_by_its_other_name(server):
    refusal = error(400, "Unsupported parameter: 'max_tokens' is not supported with this model.", param="max_tokens")
    server.answer = lambda body: refusal if "max_tokens" in body else "YES"
    assert judge(server.url, max_tokens=50)(completions=["a"]) == [1]
    assert server.requests[-1][2]["max_completion_tokens"] == 50


def test_a_402_with_retry_after_is_retried_and_does_not_end_the_run(server):
    busy = *error(402, "Credit is held by open requests."), ("Retry-After", "0")
    server.answer = lambda body: busy if len(server.requests) < 3 else "YES"
    assert judge(server.url, retries=2)(completions=["a"]) == [1]
    server.answer = lambda body: busy
    with pytest.warns(UserWarning, match="HTTP 402"):
        assert judge(server.url, retries=1)(completions=["a"]) == [None]
    assert len(server.requests) == 5


def test_a_cache_holds_no_key_and_serves_only_its_own_model(server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.answer = lambda body: json.dumps({"reason": f"Signed {KEY}", "score": 10})
    for model, query in [("small", "?key=Zq81abcdef"), ("small", ""), ("large", "")]:
        assert rewards.judge(server.url + query, model=model, cache=tmp_path / "cache")(completions=["a"]) == [1]
    assert [body["model"] for *_, body in server.requests] == ["small", "large"]
    assert "Signed" in (text := (tmp_path / "cache").read_text()) and "Zq81" not in text


def test_only_openai_gets_its_key_without_being_named(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    server.answer = lambda body: "7"
    for options in ({}, {"api_key_env": "OPENAI_API_KEY"}):
        rewards.judge(server.url, model="m", **options)(completions=["a"])
    assert [key for _, key, _ in server.requests] == [None, "Bearer made-up-key"]
    urls = ("https://api.openai.com/v1", "http://api.openai.com/v1", "https://api.openai.com.example/v1")
    assert [JudgeServer(url, "m", None, 1, 0, 1)._key_variable for url in urls] == ["OPENAI_API_KEY", "", ""]


def test_a_long_question_asks_for_less_room_and_a_model_without_a_system_role_gets_none(server):
    def answer(body):
        if body["messages"][0]["role"] == "system":
            return 400, {"error": {"message": "System role not supported"}}
        if "long" in body["messages"][0]["content"] and "max_tokens" in body:
            return 400, {"error": {"message": "This model's maximum context length is 4096 tokens."}}
        return "7" if "You grade" in body["messages"][0]["content"] else "?"

    server.answer, reward = answer, rewards.judge(server.url, model="m")
    assert reward(completions=["long"]) == reward(completions=["short"]) == [0.7]
    assert server.requests[-1][2]["max_tokens"] == 2048


def test_a_rate_limit_is_waited_out(server, monkeypatch):
    monkeypatch.setattr("trl_multiadv.rewards.judges.server._RATE_LIMIT_PAUSES", [0] * 8)
    server.answer = lambda body: 429 if len(server.requests) < 9 else "7"
    assert rewards.judge(server.url, model="m", retries=1)(completions=["a"]) == [0.7]
