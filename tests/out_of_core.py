"""Helpers for the tests of on-disk and cluster training."""

from contextlib import contextmanager

import pytest
from size_overrides import fit_with_overrides

from clearwood.data.roles import RoleSpec
from clearwood.export.models import export_model
from clearwood.learners.batch.out_of_core.budget import BlockSizes
from clearwood.learners.batch.placement import SizeOverrides
from clearwood.learners.batch.sample import MAX_SAMPLE_ROWS
from clearwood.utils.scratch import ScratchStore

# These give a table of a few thousand rows many batches, chunks, sorted runs, windows and passes.
SMALL_BLOCK_SIZES = BlockSizes(
    chunk_rows=700, run_rows=450, window_rows=1024, histogram_bytes=40_000, in_memory_rows=600
)
SMALL_BATCH_BYTES = 40_000


def fit_in_small_blocks(X, y, weights=None, *, roles=None, max_sample_rows=MAX_SAMPLE_ROWS, **options):
    """Fit out of core with the small block sizes, and return the model."""
    overrides = SizeOverrides(SMALL_BLOCK_SIZES, SMALL_BATCH_BYTES, max_sample_rows=max_sample_rows)
    return fit_with_overrides(overrides, X, y, weights, **RoleSpec(**roles or {}).to_parameters(), **options)


def fit_out_of_core_json(X, y, weights=None, **options):
    return export_model(fit_in_small_blocks(X, y, weights, **options), "json")


@contextmanager
def intercept_writes(callback):
    """Call `callback` with the name of each value or array that this process is about to store."""

    def wrap_method(method):
        def intercept_call(store, name, value):
            callback(name)
            method(store, name, value)

        return intercept_call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScratchStore, "put", wrap_method(ScratchStore.put))
        patch.setattr(ScratchStore, "put_array", wrap_method(ScratchStore.put_array))
        yield


@contextmanager
def interrupt_before_write(name, error_class):
    """Raise `error_class` in place of the write of `name`, and expect it to propagate from the block."""

    def raise_on_match(written_name):
        if written_name == name:
            raise error_class

    with intercept_writes(raise_on_match), pytest.raises(error_class):
        yield
