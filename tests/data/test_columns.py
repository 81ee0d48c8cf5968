import json

import pytest

from trl_multiadv.data.columns import arrange_columns
from trl_multiadv.data.table import Table


@pytest.mark.parametrize("write", [dict, json.dumps, repr])
def test_a_nested_column_is_found_in_an_object_or_in_its_text(write):
    row = {
        "reward_model": write({"ground_truth": "007"}),
        "extra_info": write({"topic": "tides", "source": write({"level": 3})}),
    }
    table = Table.from_rows([row, {"reward_model": None, "extra_info": "{cut"}], "rows")
    table = arrange_columns(table, {"extra_info.source.level": "level"}, {"topic": "reward 'own'"})
    assert [table.values(name) for name in ("answer", "topic", "level")] == [["007", None], ["tides", None], [3, None]]
