"""A trie in a model file. Kernels do no bounds checking, so the loaded arrays are validated."""

from functools import singledispatch
from typing import Any

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.learners.trie.binning import N_CODES, BinMapper
from clearwood.learners.trie.calibration import VoteCalibration
from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.distance import N_PREFIXES
from clearwood.learners.trie.grids import IntervalGrid
from clearwood.learners.trie.index import TrieIndex
from clearwood.learners.trie.model import InputState, TrieModel
from clearwood.learners.trie.neighbor_index import NeighborIndex
from clearwood.learners.trie.neighbor_search import WEIGHTED_LABEL
from clearwood.learners.trie.nodes import END, LEFT_CHILD, N_NODE_FIELDS, SPLIT_COLUMN, START, Trie
from clearwood.learners.trie.published_index import MeritCalibration, TrieClassIndex
from clearwood.learners.trie.published_search import CellTrie
from clearwood.serialization.container import Arrays, Header
from clearwood.serialization.parameters import from_json_value, to_json_value
from clearwood.serialization.schema import (
    deserialize_roles,
    deserialize_schema,
    serialize_role_patterns,
    serialize_schema,
)
from clearwood.utils.arrays import Array


def serialize_model(model: TrieModel) -> tuple[Header, Arrays]:
    index = model.index
    header, arrays = _serialize_index(index)
    roles = model.input_state.roles
    header |= {
        "are_frequencies": model.cases.has_frequency_weights,
        "calibration": tuple(index.calibration),
        "schema": serialize_schema(model.schema),
        "n_rows": model.input_state.n_rows,
        "weight_at_fit": model.weight_at_fit,
        "mean_weight": model.input_state.mean_weight,
        "roles": [sorted(roles.categorical), to_json_value(roles.ordinal), sorted(roles.ignore)],
        "role_patterns": serialize_role_patterns(roles),
    }
    return header, arrays | _serialize_cases(model.cases) | {"prior": index.prior}


def deserialize_model(header: Header, arrays: Arrays, parameters: dict[str, Any]) -> TrieModel:
    cases = _deserialize_cases(header, arrays, deserialize_schema(header["schema"]))
    index: TrieIndex
    if "grids" in header:
        index = _deserialize_published_index(header, arrays)
    else:
        index = _deserialize_neighbor_index(header, arrays, cases)
    if not (
        _is_in_range(cases.labels, 0, cases.n_classes)
        and len(index.prior) == cases.n_classes
        and set(index.column_indices) <= set(cases.table.columns)
    ):
        raise ValueError("The labels, prior or columns of the trie do not match its schema.")
    categorical, ordinal, ignore = header["roles"]
    roles = deserialize_roles([categorical, from_json_value(ordinal), ignore], header["role_patterns"])
    return TrieModel(
        cases,
        index,
        parameters,
        input_state=InputState(n_rows=header["n_rows"], roles=roles, mean_weight=header["mean_weight"]),
        provenance=dict(header["provenance"]),
        weight_at_fit=header["weight_at_fit"],
    )


def _serialize_cases(cases: Cases) -> Arrays:
    arrays = {"labels": cases.labels, "weights": cases.weights, "first_rows": cases.first_rows}
    for index, values in cases.table.columns.items():
        arrays[f"column_{index}"] = np.ma.getdata(values)
        if np.ma.is_masked(values):
            arrays[f"gaps_{index}"] = np.ma.getmaskarray(values)
    return arrays


def _deserialize_cases(header: Header, arrays: Arrays, schema: Schema) -> Cases:
    columns = {}
    for index, column in enumerate(schema.columns):
        if column.column_type != "ignored":
            values = arrays[f"column_{index}"]
            null_mask = arrays.get(f"gaps_{index}")
            columns[index] = values if null_mask is None else np.ma.MaskedArray(values, null_mask)
    labels = arrays["labels"]
    return Cases(
        table=EncodedTable(schema, len(labels), columns),
        labels=labels,
        weights=arrays["weights"],
        first_rows=arrays["first_rows"],
        has_frequency_weights=header["are_frequencies"],
    )


@singledispatch
def _serialize_index(index: TrieIndex) -> tuple[Header, Arrays]:
    """Return the header keys and the arrays that depend on the variant."""
    raise NotImplementedError(type(index))


@_serialize_index.register
def _serialize_published_index(index: TrieClassIndex) -> tuple[Header, Arrays]:
    grids = [
        {
            "column": grid.column_index,
            "n_codes": grid.n_codes,
            "origin": grid.origin,
            "low": grid.low,
            "width": grid.width,
            "mean": grid.mean,
        }
        for grid in index.grids
    ]
    arrays = {
        "relevances": index.relevances,
        "ambits": index.ambits,
        "precisions": index.precisions,
        "trie_codes": index.trie.codes,
        "trie_labels": index.trie.labels,
        "trie_rows_before": index.trie.cumulative_weights,
        "trie_class_ends": index.trie.class_run_ends,
        "trie_first_cases": index.trie.case_indices,
        "trie_table_starts": index.trie.code_offsets,
        "trie_are_categories": index.trie.is_categorical,
        "trie_joint": index.trie.joint_probabilities,
    }
    return {"grids": grids, "purity": index.purity, "look_ahead": index.look_ahead}, arrays


def _deserialize_published_index(header: Header, arrays: Arrays) -> TrieClassIndex:
    grids = [
        IntervalGrid(
            column_index=grid["column"],
            n_codes=grid["n_codes"],
            origin=grid["origin"],
            low=grid["low"],
            width=grid["width"],
            mean=grid["mean"],
        )
        for grid in header["grids"]
    ]
    trie = CellTrie(
        codes=arrays["trie_codes"],
        labels=arrays["trie_labels"],
        cumulative_weights=arrays["trie_rows_before"],
        class_run_ends=arrays["trie_class_ends"],
        case_indices=arrays["trie_first_cases"],
        code_offsets=arrays["trie_table_starts"],
        is_categorical=arrays["trie_are_categories"],
        joint_probabilities=arrays["trie_joint"],
    )
    index = TrieClassIndex(
        grids=grids,
        relevances=arrays["relevances"],
        purity=header["purity"],
        trie=trie,
        prior=arrays["prior"],
        ambits=arrays["ambits"],
        precisions=arrays["precisions"],
        calibration=MeritCalibration(slope=header["calibration"][0], miss_rate=header["calibration"][1]),
        look_ahead=float(header["look_ahead"]),
    )
    if not _is_valid_published_index(index):
        raise ValueError("The arrays of the trie have an invalid shape or label.")
    return index


def _is_valid_published_index(index: TrieClassIndex) -> bool:
    trie = index.trie
    n_entries = len(trie.labels)
    n_classes = len(index.prior)
    code_offsets = np.cumsum([0, *(grid.n_codes for grid in index.grids)]).tolist()
    return (
        trie.codes.shape == (len(index.grids), n_entries)
        and len(trie.cumulative_weights) == n_entries + 1
        and len(trie.class_run_ends) == n_entries
        and len(trie.is_categorical) == len(index.grids)
        and trie.code_offsets.tolist() == code_offsets
        and trie.joint_probabilities.shape == (code_offsets[-1], n_classes)
        and _is_in_range(trie.labels, 0, n_classes)
    )


@_serialize_index.register
def _serialize_neighbor_index(index: NeighborIndex) -> tuple[Header, Arrays]:
    arrays = {
        "trie_codes": index.trie.codes[: index.n_cases],
        "trie_cases": index.trie.case_indices[: index.n_cases],
        "trie_spans": index.trie.nodes[: index.n_nodes],
        "trie_prefixes": index.trie.prefixes[: index.n_nodes],
        "terms": index.terms,
        "shares": index.code_frequencies,
    }
    for position, mapper in enumerate(index.mappers):
        arrays[f"cuts_{position}"] = mapper.thresholds
        arrays[f"codes_{position}"] = mapper.codes
    mappers = [[mapper.column_index, mapper.origin] for mapper in index.mappers]
    return {"coders": mappers, "roots": index.roots}, arrays


def _deserialize_neighbor_index(header: Header, arrays: Arrays, cases: Cases) -> NeighborIndex:
    mappers = [
        BinMapper(
            column_index, origin, thresholds=arrays[f"cuts_{position}"], codes=arrays[f"codes_{position}"]
        )
        for position, (column_index, origin) in enumerate(header["coders"])
    ]
    trie = Trie(
        codes=np.ascontiguousarray(arrays["trie_codes"], np.uint8),
        case_indices=np.ascontiguousarray(arrays["trie_cases"], np.int64),
        nodes=np.ascontiguousarray(arrays["trie_spans"], np.int64),
        prefixes=np.ascontiguousarray(arrays["trie_prefixes"], np.uint8),
    )
    weighted_labels = np.empty(len(cases), WEIGHTED_LABEL)
    weighted_labels["weight"] = cases.weights[trie.case_indices]
    weighted_labels["label"] = cases.labels[trie.case_indices]
    index = NeighborIndex(
        mappers=mappers,
        terms=arrays["terms"],
        code_frequencies=arrays["shares"],
        prior=arrays["prior"],
        calibration=VoteCalibration(prior_votes=header["calibration"][0], exponent=header["calibration"][1]),
        trie=trie,
        weighted_labels=weighted_labels,
        roots=header["roots"],
        n_nodes=len(trie.nodes),
        n_cases=len(cases),
    )
    if not _is_valid_neighbor_index(index):
        raise ValueError("The arrays of the trie have an invalid shape, code or index.")
    return index


def _is_valid_neighbor_index(index: NeighborIndex) -> bool:
    trie = index.trie
    nodes = trie.nodes
    n_columns = len(index.mappers)
    internal_nodes = np.flatnonzero(nodes[:, LEFT_CHILD] >= 0)
    left_children = nodes[internal_nodes, LEFT_CHILD]
    return (
        index.terms.shape == (n_columns, N_CODES, N_CODES)
        and trie.prefixes.shape == (index.n_nodes, trie.codes.shape[1])
        and nodes.shape[1] == N_NODE_FIELDS
        and trie.codes.shape[1] >= n_columns
        and len(trie.codes) == index.n_cases
        and _is_in_range(trie.codes, 0, N_PREFIXES)
        and _is_in_range(trie.prefixes, 0, N_PREFIXES)
        and _is_in_range(nodes[:, [START, END]], 0, index.n_cases + 1)
        and bool((nodes[:, START] < nodes[:, END]).all())
        and bool((left_children > internal_nodes).all())
        and _is_in_range(left_children, 0, index.n_nodes - 1)
        and _is_in_range(nodes[internal_nodes, SPLIT_COLUMN], 0, n_columns)
        and len(index.roots) > 0
        and _is_in_range(np.array(index.roots), 0, index.n_nodes)
        and all(map(_is_valid_mapper, index.mappers))
    )


def _is_valid_mapper(mapper: BinMapper) -> bool:
    if not _is_in_range(mapper.codes, 0, N_CODES):
        return False
    if not mapper.is_numeric:
        return True
    return len(mapper.thresholds) == N_CODES and int(np.isfinite(mapper.thresholds).sum()) < len(mapper.codes)


def _is_in_range(values: Array, start: int, end: int) -> bool:
    """Return whether all `values` are at least `start` and less than `end`."""
    return values.size == 0 or bool(values.min() >= start and values.max() < end)
