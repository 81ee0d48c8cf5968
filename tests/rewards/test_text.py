import textwrap

from hypothesis import given, settings
from hypothesis import strategies as st

from trl_multiadv.rewards.text import fenced_blocks


def test_a_block_loses_its_margin_however_wide():
    margin = " " * 500_000
    text = f"```python\n{margin}if x:\n \n{margin}\ty = 1\n```"
    assert fenced_blocks(text) == [("python", "if x:\n\n\ty = 1\n")]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(" \t\xa0x", max_size=5), max_size=4).map("\n".join))
def test_a_block_is_dedented_as_the_standard_library_does_it(body):
    body = body.replace("\xa0", "\xa0x")  # Releases of Python differ on a line of other white space.
    assert fenced_blocks(f"```\n{body}\n```") == [("", textwrap.dedent(body + "\n"))]
