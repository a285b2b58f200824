from hypothesis import example, given
from hypothesis import strategies as st

from lightning_app.reporting.charts import Axis


@given(st.lists(st.floats(-1e38, 1e38), min_size=1, max_size=4), st.booleans(), st.booleans())
@example([6e18], False, False)  # the loss of a diverging network after one epoch
def test_axis_spans_values_with_few_ticks(values, percent, integer):
    axis = Axis(values, percent, integer)
    assert all(0 <= axis.to_coordinate(value) <= 100 for value in values)
    assert 2 <= len(axis.ticks) <= 8
