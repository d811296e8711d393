import pytest
from hypothesis import given
from hypothesis import strategies as st

from uqbench.store.spreadsheet import as_text, from_text


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1"])
def test_formulas_get_an_apostrophe(text):
    assert as_text(text) == "'" + text


@pytest.mark.parametrize("text", ["", "a=1", "007", "'s-Hertogenbosch", "猫.jpg"])
def test_other_text_is_unchanged(text):
    assert as_text(text) == from_text(text) == text


@given(st.text("'=+-@ \t\na", max_size=5))
def test_the_inverse_is_exact(text):
    assert from_text(as_text(text)) == text
