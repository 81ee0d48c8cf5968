import json
import resource
from types import SimpleNamespace

import pytest
from transformers import TrainerCallback

from tests.recipe.support import write_recipe
from tests.trainer.helpers import make_trainer, prompts, trained
from trl_multiadv.recipe import run_recipe
from trl_multiadv.runs.checkpoints import check_steps_left, last_complete_checkpoint, writing_to

SAVING = {"save_strategy": "steps", "save_steps": 1}


@pytest.mark.parametrize(
    ("planned", "max_steps", "epochs", "refused"),
    [
        (8, 6, 3, False),
        (5, 5, 3, False),
        (8, 5, 3, True),
        (5, 3, 3, True),
        (5, -1, 2, False),
        (5, -1, 1.25, False),
        (5, -1, 1.1, False),
        (5, -1, 1, True),
        (8, -1, 1.25, True),
    ],
)
def test_only_a_run_stopped_at_its_own_last_step_may_resume_with_none_left(
    tmp_path, planned, max_steps, epochs, refused
):
    (tmp_path / "trainer_state.json").write_text(json.dumps({"global_step": 5, "epoch": 1.25, "max_steps": planned}))
    try:
        check_steps_left(tmp_path, SimpleNamespace(max_steps=max_steps, num_train_epochs=epochs))
    except ValueError as error:
        assert refused and "no step is left" in str(error)
    else:
        assert not refused


def test_a_resume_with_no_steps_left_is_refused_and_changes_nothing(tiny_model, tmp_path):
    config, run = write_recipe(tmp_path, tiny_model, eval_size=0, **SAVING), tmp_path / "run"
    run_recipe(config)
    files = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for overrides in ({"max_steps": 1}, {"learning_rate": 1}, {"resume_from_checkpoint": run / "checkpoint-2"}):
        with pytest.raises(ValueError, match=r"checkpoint-2 is at step 2, so with max_steps=. no step is left"):
            run_recipe(config, {"resume_from_checkpoint": True, **overrides})
    with pytest.raises(ValueError, match="no step is left"):
        make_trainer(tiny_model, run, max_steps=1).train(True)
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == files


def test_epochs_that_have_become_too_short_are_refused(tiny_model, tmp_path):
    trained(tiny_model, tmp_path, **SAVING)
    with pytest.raises(ValueError, match="past the last, 1"):
        make_trainer(tiny_model, tmp_path, dataset=prompts(4), max_steps=-1, num_train_epochs=1).train(True)


@pytest.mark.parametrize("room", [60_000, 150_000], ids=["weights", "optimizer"])
def test_a_write_that_fails_at_a_checkpoint_gives_one_line_and_the_run_can_go_on(tiny_model, tmp_path, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class FillUp(TrainerCallback):
        def on_save(self, *_, **__):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    try:
        with pytest.raises(OSError, match=r"^Cannot save .*checkpoint-2: File too large\. Make room and resume.*\.$"):
            trained(tiny_model, tmp_path, extra={"callbacks": [FillUp()]}, save_total_limit=1, **SAVING)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert last_complete_checkpoint(tmp_path) == str(tmp_path / "checkpoint-1")
    assert make_trainer(tiny_model, tmp_path, **SAVING).train(True).global_step == 2


def test_a_full_disk_is_named_and_other_errors_pass(tmp_path):
    with pytest.raises(OSError, match=r"Cannot save .*: No space left on device\."), writing_to(tmp_path):
        raise Exception("Error while serializing: I/O error: No space left on device (os error 28)")
    with pytest.raises(KeyError), writing_to(tmp_path):
        raise KeyError
