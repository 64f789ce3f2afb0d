"""Calling a kernel repeatedly on the same arguments, without converting them each time.

Numba converts each array to a native struct on every call. For a kernel that takes dozens of arrays and
processes one row, that takes longer than the row. `bind_kernel` stores the converted arguments, and the
bound call passes them to the kernel's machine code.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from clearwood.utils.jit import define_intrinsic, get_unchecked_entry_point, kernel
from clearwood.utils.jit_deferral import DeferredFunction


class _Binder(NamedTuple):
    """What is compiled once for each kernel."""

    store_arguments: Callable[..., None]
    call_stored: Callable[..., int]
    function_address: int
    tuple_type: Any  # the Numba type of the tuple of arguments
    n_bytes: int  # of that tuple in native form


_BINDERS: dict[Any, _Binder] = {}


@define_intrinsic(lambda address, value: None)
def _store_value(_context: Any, address: Any, value: Any) -> Any:
    import numba

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.inttoptr(arguments[0], arguments[1].type.as_pointer()), align=1)

    return numba.void(address, value), generate_code


@define_intrinsic(lambda function_address, address, tuple_type: 0)
def _call_address(_context: Any, function_address: Any, address: Any, tuple_type: Any) -> Any:
    import numba
    from numba.core import cgutils

    argument_types = tuple(tuple_type.instance_type)

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(numba.int64, argument_types)
        function = builder.inttoptr(arguments[0], function_type.as_pointer())
        pointer = builder.inttoptr(
            arguments[1], context.get_value_type(tuple_type.instance_type).as_pointer()
        )
        values = cgutils.unpack_tuple(builder, builder.load(pointer, align=1))
        status, result = convention.call_function(builder, function, numba.int64, argument_types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return numba.int64(function_address, address, tuple_type), generate_code


@kernel
def _store_arguments(address: int, arguments: tuple[Any, ...]) -> None:
    _store_value(address, arguments)


@kernel
def _call_stored(function_address: int, address: int, tuple_type: Any) -> int:
    return _call_address(function_address, address, tuple_type)


def _get_dispatcher(compiled: Any) -> Any:
    return compiled.compiled if isinstance(compiled, DeferredFunction) else compiled


def _make_binder(compiled: Any, entry_point: Any) -> _Binder:
    import numba

    overloads = _get_dispatcher(compiled).overloads.values()
    overload = next(overload for overload in overloads if overload.entry_point is entry_point)
    assert overload.signature.return_type == numba.int64
    tuple_type = numba.types.BaseTuple.from_types(overload.signature.args)
    context = overload.target_context
    return _Binder(
        store_arguments=_get_dispatcher(_store_arguments).compile((numba.int64, tuple_type)),
        call_stored=_get_dispatcher(_call_stored).compile(
            (numba.int64, numba.int64, numba.types.TypeRef(tuple_type))
        ),
        function_address=overload.library.get_pointer_to_function(overload.fndesc.llvm_func_name),
        tuple_type=tuple_type,
        n_bytes=context.get_abi_sizeof(context.get_value_type(tuple_type)),
    )


def bind_kernel(compiled: Any, *arguments: Any) -> Callable[[], int]:
    """Return a function that calls the kernel `compiled`, which returns an int, on `arguments`.

    It holds the address and shape of each array, so it must not be called once one is resized in place.
    Types are unchecked, as for `get_unchecked_entry_point`.
    """
    entry_point = get_unchecked_entry_point(compiled, *arguments)
    if entry_point is compiled:  # The JIT is disabled.
        return partial(compiled, *arguments)
    if compiled not in _BINDERS:
        _BINDERS[compiled] = _make_binder(compiled, entry_point)
    binder = _BINDERS[compiled]
    storage = np.empty(binder.n_bytes, np.uint8)
    address = storage.ctypes.data
    binder.store_arguments(address, arguments)
    bound_call = partial(binder.call_stored, binder.function_address, address, binder.tuple_type)
    vars(bound_call)["owners"] = storage, arguments  # Keeps the memory at those addresses allocated.
    return bound_call
