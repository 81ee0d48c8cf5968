from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import Field

from trl_multiadv.validation import Count, Number, Options, Text, checked


class Example(Options):
    size: Count
    rate: Annotated[Number, Field(ge=0)] = 0.5
    label: Text = "a"
    mode: Literal["fast", "exact"] = "fast"


@pytest.mark.parametrize(("size", "rate"), [("1e3", "1e-4"), (1000.0, 0.0001), (np.int64(1000), np.float64(1e-4))])
def test_numbers_in_any_form(size, rate):
    options = Example.parse({"size": size, "rate": rate})
    assert (options.size, type(options.size), options.rate, type(options.rate)) == (1000, int, 0.0001, float)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "The key 'size' is required."),
        ({"sise": 1}, "Unknown key 'sise'. Did you mean 'size'?"),
        ({"size": 0}, "size must be at least 1, not 0."),
        ({"size": 1.5}, "size must be a whole number, not 1.5."),
        ({"size": 1, "rate": True}, "rate must be a finite number, not True."),
        ({"size": 1, "rate": "inf"}, "rate must be a finite number"),
        ({"size": 1, "rate": -1}, "rate must be at least 0, not -1."),
        ({"size": 1, "label": " "}, "label must be a non-empty string, not ' '."),
        ({"size": 1, "mode": "exakt"}, "mode cannot be 'exakt'. Did you mean 'exact'?"),
        ([1], "The options must be a mapping, not [1]."),
    ],
)
def test_an_error_names_the_key(given, message):
    with pytest.raises(ValueError) as caught:
        Example.parse(given)
    assert str(caught.value).startswith(message)


def test_a_positional_argument_is_named_too():
    @checked
    def budget(tokens: Count) -> int:
        return tokens

    assert budget("12") == 12
    with pytest.raises(ValueError, match="tokens must be at least 1, not 0"):
        budget(0)
