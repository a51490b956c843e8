import json
import pickle

import pandas as pd
import pytest

from costopt._base.wording import NEW_STUDY, in_flags
from costopt.data.schema.type_inference import Inference
from costopt.data.timeline import TimeColumn


def test_an_error_keeps_both_wordings_between_processes():
    error = pickle.loads(pickle.dumps(ValueError("Use " + NEW_STUDY + ".")))
    assert str(error) == json.loads(json.dumps(error.args[0])) == "Use if_exists='new' or another study_name."
    assert in_flags(error) == "Use --new or another --name."


def test_a_users_text_is_never_reworded():
    inference = Inference(pd.Series(["1,234", "5"]), "column_types")
    inference.decide()
    message = in_flags(UserWarning(inference.doubts[0]))
    assert message.startswith("In the column 'column_types'")
    assert message.endswith("--decimal '.' to settle it.")


def test_time_order_refuses_dates_whose_day_and_month_are_in_doubt():
    with pytest.raises(ValueError) as refusal:
        TimeColumn.of(pd.DataFrame({"day": ["02/03/2024", "04/05/2024"]}), "day", None)
    assert "--column-type 'day=%m/%d/%Y' or --column-type 'day=%d/%m/%Y'" in in_flags(refusal.value)


def test_time_order_takes_dates_whose_month_is_a_word():
    table = pd.DataFrame({"day and month": ["25-Mar-61", "26-May-24"]})
    assert TimeColumn.of(table, "day and month", None).type.kind == "date"
