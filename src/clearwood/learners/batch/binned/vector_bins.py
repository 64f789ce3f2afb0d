"""Computing the histogram indices of several attributes of a record in one SIMD operation."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from clearwood.utils.arrays import Array
from clearwood.utils.jit import define_intrinsic

N_LANES = 8
ADDEND, SHIFT, OFFSET = range(3)


def _write_indices_in_python(
    fields: Array, field: int, lane_maps: Array, n_classes: int, label: int, indices: Array, position: int
) -> None:
    codes = np.asarray(fields).reshape(-1)[field : field + N_LANES]
    bins = np.maximum((codes + lane_maps[ADDEND]) >> lane_maps[SHIFT], 0)
    indices[position : position + N_LANES] = bins * n_classes + lane_maps[OFFSET] + label


@define_intrinsic(_write_indices_in_python)
def write_indices(
    _context: Any,
    fields: Any,
    field: Any,
    lane_maps: Any,
    n_classes: Any,
    label: Any,
    indices: Any,
    position: Any,
) -> Any:
    """In a kernel, do as `_write_indices_in_python`. The arrays are contiguous.

    `fields` is uint16, and `field` a flat index. `lane_maps` is int32 (3, N_LANES), and `indices` is uint32.
    """
    vector_type = ir.VectorType(cgutils.int32_t, N_LANES)
    zeros = ir.Constant(vector_type, None)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_pointer(argument: int, start: Any) -> Any:
            array_type = signature.args[argument]
            array = context.make_array(array_type)(context, builder, arguments[argument])
            if context.enable_boundscheck:
                cgutils.do_boundscheck(
                    context, builder, builder.add(start, start.type(N_LANES - 1)), array.nitems
                )
            pointer_type = ir.VectorType(context.get_value_type(array_type.dtype), N_LANES).as_pointer()
            return builder.bitcast(builder.gep(array.data, [start]), pointer_type)

        def broadcast(argument: int) -> Any:
            value = builder.trunc(arguments[argument], cgutils.int32_t)
            vector = builder.insert_element(zeros, value, cgutils.int32_t(0))
            return builder.shuffle_vector(vector, vector, zeros)

        addends, shifts, offsets = (
            builder.load(get_pointer(2, cgutils.intp_t(row * N_LANES)), align=4)
            for row in (ADDEND, SHIFT, OFFSET)
        )
        codes = builder.zext(builder.load(get_pointer(0, arguments[1]), align=2), vector_type)
        bins = builder.ashr(builder.add(codes, addends), shifts)
        bins = builder.select(builder.icmp_signed("<", bins, zeros), zeros, bins)
        result = builder.add(builder.mul(bins, broadcast(3)), builder.add(offsets, broadcast(4)))
        builder.store(result, get_pointer(5, arguments[6]), align=4)

    int64 = numba.int64
    return numba.void(fields, int64, lane_maps, int64, int64, indices, int64), generate_code
