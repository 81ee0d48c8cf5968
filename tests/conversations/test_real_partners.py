"""Other people's environments, as they are published."""

import runpy
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from datasets import Dataset

from tests.trainer.helpers import logged
from tests.trainer.sources.test_conversations import play
from trl_multiadv import conversations, rewards
from trl_multiadv.conversations.protocol import Partners
from trl_multiadv.runs.reward_log import read_groups

pytestmark = pytest.mark.long
EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@contextmanager
def echo_server(folder, sessions):
    """The environment that `openenv init` writes. It echoes a message, and pays 0.1 for each character, up to 1."""
    subprocess.run([sys.executable, "-m", "openenv.cli", "init", "echo"], cwd=folder, check=True, env={"PATH": ""})
    app = folder / "echo/server/app.py"
    app.write_text(app.read_text().replace("max_concurrent_envs=1", f"max_concurrent_envs={sessions}"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [sys.executable, "-m", "uvicorn", "echo.server.app:app", "--port", str(port), "--log-level", "critical"]
    with subprocess.Popen(words, cwd=folder) as server:
        try:
            while server.poll() is None:
                with closing(socket.socket()) as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def test_an_openenv_server_is_trained_on_and_a_full_one_is_named(tiny_model, tmp_path):
    with echo_server(tmp_path, 32) as url:
        partner, paid = conversations.openenv(url), [rewards.conversation()]
        trainer = play(tiny_model, tmp_path / "run", partner, paid, max_turns=2, max_steps=2, log_reward_text=True)
        too_many = Partners(partner, [{"prompt": "?"}] * 33, 30)
        with closing(too_many), pytest.raises(ValueError, match=r"OpenEnv\.reset .*Server at capacity"):
            too_many.reset([0] * 33)
    assert len(logged(trainer, "rewards/reward/mean")) == 2
    for group in read_groups(tmp_path / "run"):
        assert "ready!" in str(group["prompt"])
        for turns, scores in zip(group["completions"], group["turns"]["rewards"]["reward"], strict=True):
            assert scores == pytest.approx([min(len(turn["content"].strip()) / 10, 1) for turn in turns[::2]])


def test_the_textarena_example_is_won_by_halving_and_trained_on(tiny_model, tmp_path):
    arena = runpy.run_path(str(EXAMPLES / "arena.py"))["Arena"]
    game, low, high, done = arena(), 1, 20, False
    assert "between 1 and 20" in game.reset("GuessTheNumber-v0", seed=3)
    while not done:
        text, reward, done, *_ = game.step(f"[{(guess := (low + high) // 2)}]")
        low, high = (guess + 1, high) if "higher" in text else (low, guess - 1)
    assert reward == 1
    rows = Dataset.from_list([{"prompt": [{"role": "user", "content": "Play."}], "game": "GuessTheNumber-v0"}] * 8)
    options = {"dataset": rows, "max_steps": 1, "log_reward_text": True, "max_completion_length": 400}
    play(tiny_model, tmp_path, arena, [rewards.conversation()], **options)
    assert all("invalid move" in str(group["completions"]) for group in read_groups(tmp_path))
