"""The judge against the errors and replies of OpenAI's chat completions API."""

import json
import logging
import time
import traceback
from base64 import b64encode

import pytest

from trl_multiadv.rewards import checklist
from trl_multiadv.rewards.from_recipe import build_rewards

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
        (choice(content="<think>At first sight, yes"), "neither yes nor no"),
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
    reward = judge(url)
    with pytest.raises(ValueError, match=r"Bad key \*\*\*") as raised:
        for _ in range(3):
            reward(completions=["a"])
    assert server.requests[0][:2] == sent
    said = [*traceback.format_exception(raised.value), caplog.text, repr(reward), *(str(w.message) for w in recwarn)]
    assert not [text for text in said if "Zq81" in text or "Nw9K" in text or basic in text]


def test_a_key_with_a_line_break_is_refused_unseen(server, monkeypatch):
    made_earlier = judge(server.url)
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    for use in (lambda: judge(server.url), lambda: made_earlier(completions=["a"])):
        with pytest.raises(ValueError, match="key in OPENAI_API_KEY has a line break") as raised:
            use()
        assert "Zq81" not in "".join(traceback.format_exception(raised.value))
    assert server.requests == []


def test_the_key_is_hidden_in_a_functions_error_too(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.warns(UserWarning, match=r"KeyError: \*\*\*"):
        assert checklist(lambda *question: {}[KEY], requirements=["a"], retries=0)(completions=["a"]) == [None]


@pytest.mark.parametrize(
    "url", ["htps://judge.invalid?key=Zq81", "judge.invalid:80/v1?key=Zq81", "http://me:Zq81/x@judge.invalid", ["Zq81"]]
)
def test_a_mistyped_url_is_not_quoted(url):
    with pytest.raises(ValueError, match="judge must be a function or") as raised:
        build_rewards([{"use": "checklist", "judge": url, "model": "small"}])
    assert "Zq81" not in "".join(traceback.format_exception(raised.value))
