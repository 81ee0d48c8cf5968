import pytest

from trl_multiadv.runs.reward_log import FILE_NAME, append_groups, read_groups, rewind


@pytest.fixture
def killed(tmp_path):
    append_groups(tmp_path, [{"step": 1}, {"step": 2, "prompt": "a\n\ud800"}])
    with (tmp_path / FILE_NAME).open("a") as file:
        file.write('{"format_version": 1, "st')
    return tmp_path


def steps(folder):
    return [group["step"] for group in read_groups(folder)]


def test_a_torn_last_line_is_skipped(killed):
    assert steps(killed) == [1, 2]


@pytest.mark.parametrize(("step", "kept"), [(0, []), (1, [1]), (5, [1, 2])])
def test_rewinding_loses_nothing_and_leaves_a_log_to_append_to(killed, step, kept):
    before = (killed / FILE_NAME).read_bytes()
    aside = rewind(killed, step)
    assert (killed / FILE_NAME).read_bytes() + aside.read_bytes() == before
    append_groups(killed, [{"step": 6}])
    assert steps(killed) == [*kept, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [("{\n", "line 1, is not JSON"), ('{"a": 1}\n', "not a reward log"), ('{"format_version": 2}\n', "Upgrade")],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / FILE_NAME).write_text(text)
    with pytest.raises(ValueError, match=message):
        steps(tmp_path)
