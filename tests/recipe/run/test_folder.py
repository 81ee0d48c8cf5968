import subprocess
import sys
from pathlib import Path

import pytest

from trl_multiadv.recipe.run.folder import exclusive, make_room
from trl_multiadv.recipe.run.stored_settings import recordable

MODEL = Path("some/model")


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_earlier_runs_are_kept_and_the_users_files_stay(tmp_path):
    for _ in range(2):
        fill(tmp_path, "run.json", "checkpoint-2/state", "notes.txt")
        make_room(tmp_path, None, MODEL)
    kept = [f"previous/{number}/{name}" for number in (1, 2) for name in ("checkpoint-2/state", "run.json")]
    assert files(tmp_path) == ["notes.txt", *kept]


def test_resuming_an_older_checkpoint_keeps_what_came_after_it(tmp_path):
    fill(tmp_path, "run.json", "results.json", "checkpoint-2/state", "checkpoint-10/state")
    make_room(tmp_path, tmp_path / "checkpoint-2", MODEL)
    kept = [f"previous/1/{name}" for name in ("checkpoint-10/state", "results.json", "run.json")]
    assert files(tmp_path) == ["checkpoint-2/state", *kept, "run.json"]


@pytest.mark.parametrize(
    ("names", "message"), [(["README.md"], "no recipe wrote"), (["run.json", "config.json"], "is in output_dir")]
)
def test_files_that_must_not_move_stop_the_run(tmp_path, names, message):
    fill(tmp_path, *names)
    with pytest.raises(ValueError, match=message):
        make_room(tmp_path, None, tmp_path)
    assert files(tmp_path) == sorted(names)


HOLDER = """
import os, pathlib, sys
from trl_multiadv.recipe.run.folder import exclusive
with exclusive(pathlib.Path(sys.argv[1])):
    if os.fork() == 0:
        print()
    sys.stdin.read()
    os._exit(0)
"""


def test_a_folder_in_use_is_refused_until_its_run_ends_even_if_a_worker_lives_on(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", HOLDER, tmp_path], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(ValueError, match="Another run"), exclusive(tmp_path):
            pass
        other.kill()
        other.wait()
        with exclusive(tmp_path):
            pass


def test_credentials_are_not_recorded():
    settings = {"hub_token": "a", "env": {"KEY": "b"}, "rewards": [{"api_key": "c", "max_tokens": 3}]}
    assert recordable(settings) == {"rewards": [{"max_tokens": 3}]}
