import doctest
import inspect
import re

import pytest
from make_reference import PAGE, public_objects, reference, sections

PUBLIC = public_objects()


@pytest.mark.parametrize("name", PUBLIC)
def test_each_docstring_covers_its_parameters_and_its_example_runs(name):
    parts = sections(PUBLIC[name])[1]
    documented = re.findall(r"\w+", " ".join(re.findall(r"^(\S.*?) : ", parts["Parameters"], re.MULTILINE)))
    assert sorted(documented) == sorted(inspect.signature(PUBLIC[name]).parameters)
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(parts["Examples"], {}, name, None, 0))
    assert result.attempted
    assert not result.failed


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run: python3 run.py docs/make_reference.py"
