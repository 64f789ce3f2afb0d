"""Fitting a trie of either variant."""

from collections.abc import Mapping
from dataclasses import replace

from clearwood.data.hashing import compute_fingerprint, hash_rows, sum_hashes
from clearwood.io.dataset import Dataset
from clearwood.io.scanning import load_training_data
from clearwood.io.schema_file import SchemaFile
from clearwood.learners.base import make_provenance
from clearwood.learners.resources import Resources
from clearwood.learners.trie.cases import Cases, make_cases
from clearwood.learners.trie.index import TrieIndex
from clearwood.learners.trie.model import InputState, TrieModel
from clearwood.learners.trie.neighbor_fit import fit_neighbor_index
from clearwood.learners.trie.params import TrieParams
from clearwood.learners.trie.published_fit import fit_published_index
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count


def fit(dataset: Dataset, params: TrieParams, resources: Resources) -> TrieModel:
    with Threads(resolve_thread_count(resources.n_jobs)) as threads:
        data = load_training_data(dataset, threads, resources.progress)
        cases = make_cases(data, threads)
        schema = cases.table.schema
        # Raise on invalid costs now, and not at the first prediction.
        params.make_costs(schema.target, cases.count_classes())
        fingerprint = compute_fingerprint(schema, sum_hashes(hash_rows(data, threads), data.weights))
        input_state = InputState(
            n_rows=data.n_source_rows, roles=dataset.metadata.roles, mean_weight=data.mean_weight
        )
        del data  # The cases are a copy, so this lowers the peak memory.
        return fit_cases(
            cases,
            merge_schema_intervals(params, dataset.schema_file),
            input_state=input_state,
            provenance=make_provenance(dataset.file_name, fingerprint),
            threads=threads,
            progress=resources.progress,
        )


def fit_cases(
    cases: Cases,
    params: TrieParams,
    *,
    input_state: InputState,
    provenance: Mapping[str, str],
    threads: Threads,
    progress: Progress,
) -> TrieModel:
    """Return a model of `cases`, which must be deduplicated."""
    index: TrieIndex
    if params.variant == "published":
        index = fit_published_index(cases, params, threads)
    else:
        index = fit_neighbor_index(cases, params, threads, progress)
    return TrieModel(
        cases,
        index,
        params.to_dict(),
        input_state=input_state,
        provenance=provenance,
        weight_at_fit=float(cases.count_classes().sum()),
    )


def merge_schema_intervals(params: TrieParams, schema_file: SchemaFile) -> TrieParams:
    """Add the intervals and ranges of `schema_file` to `params.intervals`, whose columns take precedence."""
    if params.variant != "published":
        return params
    file_specs = {
        name: {key: value for key, value in (("interval", entry.interval), ("range", entry.range)) if value}
        for name, entry in schema_file.columns.items()
        if entry.interval or entry.range
    }
    if not file_specs:
        return params
    user_specs = params.intervals if isinstance(params.intervals, Mapping) else {"*": params.intervals}
    return replace(params, intervals={**file_specs, **user_specs})
