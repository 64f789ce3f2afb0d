"""Finding the decimal mark or date order of a column that is ambiguous in the batch being predicted."""

from collections.abc import Mapping
from dataclasses import replace

from clearwood.data.metadata import DatasetMetadata, ParseOptions
from clearwood.data.roles import ColumnRoles
from clearwood.data.schema import Column
from clearwood.data.statistics import ScanPlan, TableStatistics
from clearwood.data.text_statistics import TextStatistics
from clearwood.io.table import ReadRequest, Table
from clearwood.utils.threads import Threads


class TableStyleScanner:
    """Reads `table` from its start until a column's values show its style. It is a `StyleScanner`.

    `columns` maps each name in `table` to the model's column.
    """

    def __init__(self, table: Table, options: ParseOptions, columns: Mapping[str, Column]) -> None:
        self.table = table
        self.options = options
        self.columns = columns
        self._results: dict[str, TextStatistics] = {}
        self._is_complete = False

    def __call__(self, name: str) -> Mapping[str, TextStatistics]:
        if not self._is_complete and not _has_one_style(self._results, name):
            self._scan(name)
        return self._results

    def _scan(self, name: str) -> None:
        columns = {
            source_name: column
            for source_name, column in self.columns.items()
            if not column.is_categorical and source_name in self.table.layout.names
        }
        if name not in {column.name for column in columns.values()}:
            return
        null_values = {value for column in columns.values() for value in column.null_values}
        metadata = DatasetMetadata(
            feature_names=list(columns),
            target_name=None,
            weight_name=None,
            roles=ColumnRoles(),
            options=replace(self.options, null_values=(*self.options.null_values, *null_values)),
            declared_types={source_name: column.column_type for source_name, column in columns.items()},
        )
        statistics = TableStatistics(metadata, ScanPlan(max_count_bytes=0))
        results: dict[str, TextStatistics] = {}
        for batch in self.table.iter_batches(ReadRequest(columns=list(columns))):
            statistics.update_features(batch.filter_columns(columns.__contains__), Threads(1))
            results = {
                columns[source_name].name: column.text
                for source_name, column in statistics.columns.items()
                if column.text
            }
            if _has_one_style(results, name):
                break
        else:
            self._is_complete = True
        self._results = results


def _has_one_style(statistics: Mapping[str, TextStatistics], name: str) -> bool:
    return name in statistics and len(statistics[name].best_styles) == 1
