import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from clearwood.data.arrays import TextArray
from clearwood.data.batch import ArrayBatch
from clearwood.data.conversion import to_python_values
from clearwood.data.incremental_parser import IncrementalParser
from clearwood.data.metadata import ParseOptions
from clearwood.data.parser import ColumnParser
from clearwood.data.schema import Column
from clearwood.utils.messages import WarningCollector

batch_values = st.builds(
    list.__mul__,
    st.lists(st.sampled_from([None, "", "a", "A", " a", "b", "é", "7"]), min_size=1, max_size=6),
    st.sampled_from([1, 1000]),
) | st.just([f"id{row % 400}" for row in range(1000)])


@given(st.lists(batch_values, min_size=2, max_size=5))
def test_categories_are_independent_of_earlier_batches(batches):
    name = "^a$"  # which Polars could take for a pattern
    column_parser = ColumnParser(ParseOptions(), WarningCollector())
    parser = IncrementalParser([Column(name, "category")], None, column_parser, is_lenient=True)
    for values in batches:
        text = TextArray(pl.Series(name, values, pl.String))
        _, array = parser.parse(ArrayBatch([name], [text], len(values))).columns[name]
        assert to_python_values(array) == values
        assert not array.is_declared_categorical
        assert len(set(array.categories)) == len(array.categories)
