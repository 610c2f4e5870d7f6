import traceback

import pytest
from pydantic import Field, model_validator

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.support.options import CheckedOptions


class Window(CheckedOptions, extra="forbid"):
    size: int = Field(default=10, gt=0)
    overlap: int = 0

    @model_validator(mode="after")
    def _fits(self):
        if self.overlap >= self.size:
            raise ValueError("overlap must be below size")
        return self


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overlap": 10}, "overlap must be below size"),
        ({"overlapp": 1}, "overlapp: unknown option (use overlap)"),
        ({"size": 0, "hue": 1}, "size: Input should be greater than 0; hue: unknown option"),
    ],
)
def test_one_line_names_the_class_and_each_bad_option(options, message):
    with pytest.raises(ConfigurationError) as raised:
        Window(**options)
    assert str(raised.value) == f"Window: {message}"


@pytest.mark.parametrize("option", ["size", "api_key"])
def test_a_traceback_does_not_show_the_value_which_may_be_a_key(option):
    options = {option: "sk-secret"}
    with pytest.raises(ConfigurationError, match=option) as raised:
        Window(**options)
    assert "sk-secret" not in "".join(traceback.format_exception(raised.value))
