"""What a search gained over its first trial, on figures that are worked out by hand."""

import pytest

from costopt.decisions.intervals import Estimate
from costopt.search.final.gain import Gain, without_luck


@pytest.mark.parametrize(
    ("saving", "luck", "gain"),
    [
        pytest.param((5, 2, 8), 1, (4, 1, 7), id="luck is taken off"),
        pytest.param((5, 2, 8), 9, (0, -3, 3), id="it takes no more than the saving"),
        pytest.param((5, 2, 8), -1, (5, 2, 8), id="bad luck adds nothing"),
        pytest.param((0, 0, 0), 1, (0, 0, 0), id="the first trial gains nothing over itself"),
        pytest.param((-5, -8, -2), 1, (-5, -8, -2), id="a loss stays as it was measured"),
    ],
)
def test_the_charge_for_luck(saving, luck, gain):
    assert without_luck(Estimate(*saving), luck) == Estimate(*gain)


@pytest.mark.parametrize(
    ("gain", "words"),
    [
        ((4, 1, 7), "The search gained 4.0 a row over its first trial (95% interval 1.0 to 7.0), mostly from words."),
        ((0, -3, 3), "The search gained nothing clear over its first trial (95% interval -3.0 to 3.0 a row)."),
        ((0, 0, 0), "The search gained nothing over its first trial: the two cost the same on every held-out row."),
        ((-5, -8, -2), "The model costs 5.0 a row more than the first trial (95% interval 2.0 to 8.0)."),
    ],
)
def test_the_gain_in_words(gain, words):
    assert str(Gain(Estimate(*gain), "words", "More may help.")) == f"{words} More may help."
