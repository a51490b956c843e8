"""Every pair of options is either refused at once, in words that name both, or keeps every law."""

import itertools
import os
import re

import pytest
from laws.laws import LAWS, Fitted
from laws.options import OPTIONS, REFUSED, covering_sets

from costopt.search.scheduler import TrialScheduler

SETS = covering_sets(seed=0, size=7)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("no_plots")]


def test_the_sets_hold_every_pair():
    covered = {pair for names in (*SETS, *REFUSED) for pair in itertools.combinations(names, 2)}
    assert covered == set(itertools.combinations(OPTIONS, 2))


@pytest.mark.parametrize("pair", REFUSED, ids="+".join)
def test_a_refusal_comes_before_any_trial_and_names_both_options(pair, monkeypatch):
    monkeypatch.delattr(TrialScheduler, "run")
    with pytest.raises(ValueError) as refusal:
        Fitted(pair, seed=0)
    assert all(re.search(rf"\b{OPTIONS[name].words}\b", str(refusal.value)) for name in pair)


@pytest.fixture(scope="module", params=SETS, ids="+".join)
def fitted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    os.chdir(folder)
    study = Fitted(request.param, seed=SETS.index(request.param))
    study.folder = folder
    return study


@pytest.mark.parametrize("law", LAWS)
def test_law(fitted, law, monkeypatch):
    monkeypatch.chdir(fitted.folder)
    LAWS[law](fitted)
