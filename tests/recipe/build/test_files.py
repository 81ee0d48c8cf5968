import pytest

from trl_multiadv.recipe.build.files import find_recipe, read_recipe

TEXT = "system_prompt: Soyez bref, s'il vous plaît.\nestimator_kwargs: {eps: 1e-4}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_read_alike(tmp_path, encoding, newline):
    (tmp_path / "r.yaml").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_recipe(tmp_path / "r.yaml") == (
        {"system_prompt": "Soyez bref, s'il vous plaît.", "estimator_kwargs": {"eps": 0.0001}},
        {"system_prompt": 1, "estimator_kwargs": 2},
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nbeta: 0\nseed: 2\n", "line 3: 'seed' is already set on line 1"),
        (b"rewards:\n  - {use: a, use: b}\n", "line 2: 'use' is already set"),
        (b"rewards:\n\t- use: a\n", "line 2.*spaces, not tabs"),
        ("seed:\xa01\nbeta: 0\n".encode(), "line 2.*non-breaking space"),
        (b"```yaml\nseed: 1\n```\n", "Markdown fence"),
        (b"", "must hold `key: value` lines"),
        (b"- a\n", "must hold `key: value` lines"),
        ("run_name: café\n".encode("cp1252"), "Save it as UTF-8"),
        (b"seed: !!python/name:os.getcwd\n", "line 1"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "r.yaml").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_recipe(tmp_path / "r.yaml")


def test_a_merged_key_may_be_overridden(tmp_path):
    (tmp_path / "r.yaml").write_text("rewards:\n  - &a {use: x, weight: 1}\n  - {<<: *a, weight: 2}\n")
    assert read_recipe(tmp_path / "r.yaml")[0]["rewards"][1] == {"use": "x", "weight": 2}


def test_bundled_recipes_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quickstart").mkdir()
    assert find_recipe("quickstart").parts[-2:] == ("recipes", "quickstart.yaml")
    (tmp_path / "gsm8k.yaml").write_text("seed: 1")
    assert find_recipe("gsm8k.yaml").resolve() == tmp_path / "gsm8k.yaml"
    with pytest.raises(ValueError, match="Did you mean 'quickstart'"):
        find_recipe("quikstart")
