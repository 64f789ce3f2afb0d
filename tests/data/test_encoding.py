import datetime as dt

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from clearwood.data.conversion import from_polars
from clearwood.data.encoding import encode_column, encode_value
from clearwood.data.schema import Column


@given(
    st.dates() | st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1)),
    st.sampled_from([("date", "D"), ("datetime", "us"), ("datetime", "ns")]),
)
def test_one_date_or_datetime_is_encoded_as_in_a_column(value, type_and_unit):
    column = Column("x", type_and_unit[0], time_unit=type_and_unit[1])
    assert encode_value(column, value) == encode_column(from_polars(pl.Series([value])), column)[0]
