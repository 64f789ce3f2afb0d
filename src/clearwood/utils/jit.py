"""Compile options for every kernel.

Kernels run without Numba's reference counting, whose atomic updates would make threads contend on
shared arrays. So they cannot allocate: the caller passes their buffers.

Numba is imported inside functions, so that a command on a small table can do without it (`jit_deferral.py`).
"""

import ctypes
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from clearwood.utils.jit_deferral import DeferredFunction, DeferredKernel, deferral
from clearwood.utils.jit_emulation import emulate_kernel

VECTOR_LENGTH = 32
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ENTRY_POINTS: dict[Any, Any] = {}


def compute_kernel_checksum(package_directory: Path) -> int:
    """Return a CRC of this module, the modules that define kernels, and the modules that those import.

    The imports matter because Numba compiles their constants into the kernels.
    """
    decorators = [f"@{decorator.__name__}" for decorator in (kernel, subroutine, inlined, jitable)]
    paths = {Path(__file__)}
    for path in package_directory.rglob("*.py"):
        source = path.read_text("utf-8")
        if any(decorator in source for decorator in decorators):
            paths.add(path)
            paths.update(_list_imported_paths(source, package_directory))
    checksum = 0
    for path in sorted(paths):
        checksum = zlib.crc32(path.read_bytes(), checksum)
    return checksum


def _list_imported_paths(source: str, package_directory: Path) -> list[Path]:
    candidates = []
    for parent, name in re.findall(rf"(?m)^from {package_directory.name}\.([\w.]+) import (\w*)", source):
        parent_path = package_directory.joinpath(*parent.split("."))
        candidates += [parent_path.with_suffix(".py"), parent_path / f"{name}.py"]
    return [path for path in candidates if path.is_file()]


@cache
def _get_cache_suffix() -> str:
    import numba

    suffix = f"_{compute_kernel_checksum(Path(__file__).parents[1]):08x}"
    # Numba's own cache key ignores NUMBA_BOUNDSCHECK.
    return f"{suffix}_boundscheck" if numba.config.BOUNDSCHECK else suffix


def _select_implementation(
    interpreted: Callable[..., Any],
    make_compiled: Callable[[], Any],
    deferred_type: type[DeferredFunction] = DeferredFunction,
) -> Any:
    if deferral.is_active:
        return deferred_type(interpreted, partial(_select_implementation, interpreted, make_compiled))
    import numba

    return interpreted if numba.config.DISABLE_JIT else make_compiled()


def _make_dispatcher(function: Callable[..., Any], **options: object) -> Any:
    import numba

    return numba.njit(**options, **_OPTIONS)(function)


def _make_subroutine_dispatcher(function: Callable[..., Any], **options: object) -> Any:
    from clearwood.utils.jit_subroutines import SubroutineCompiler

    return _make_dispatcher(function, no_cpython_wrapper=True, pipeline_class=SubroutineCompiler, **options)


def _make_cached_dispatcher(function: Callable[..., Any]) -> Any:
    from clearwood.utils.jit_cache import KernelCache

    # Numba names a cache after this, and would otherwise miss a change to a callee in another file.
    function.__qualname__ += _get_cache_suffix()
    dispatcher = _make_dispatcher(function)
    with suppress(RuntimeError):  # No cache directory is writable, so each process compiles for itself.
        dispatcher._cache = KernelCache(function)
    return dispatcher


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for Python to call, and cache it on disk."""
    make_compiled = partial(_make_cached_dispatcher, function)
    return _select_implementation(emulate_kernel(function), make_compiled, DeferredKernel)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for kernels to call."""
    return _select_implementation(function, partial(_make_subroutine_dispatcher, function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into each kernel that calls it."""
    make_compiled = partial(_make_subroutine_dispatcher, function, forceinline=True)
    return _select_implementation(function, make_compiled)


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for kernels to call. Python can call it too, and then interprets it."""
    deferred: Any = DeferredFunction(function, partial(_make_subroutine_dispatcher, function))
    return deferred


def get_unchecked_entry_point(compiled: Any, *example_args: Any) -> Any:
    """Return the entry point that skips type dispatch. The first `example_args` set its signature."""
    if compiled not in _ENTRY_POINTS:
        import numba

        if numba.config.DISABLE_JIT:
            return compiled
        dispatcher = compiled.compiled if isinstance(compiled, DeferredFunction) else compiled
        _ENTRY_POINTS[compiled] = dispatcher.compile(tuple(map(numba.typeof, example_args)))
    return _ENTRY_POINTS[compiled]


def _make_intrinsic(definition: Callable[..., Any]) -> Any:
    from numba.extending import intrinsic

    return intrinsic(definition)


def define_intrinsic(python_equivalent: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """As Numba's `intrinsic`, but `python_equivalent` runs where the kernels are interpreted."""
    return lambda definition: _select_implementation(python_equivalent, partial(_make_intrinsic, definition))


@define_intrinsic(lambda array, index: None)
def prefetch(_context: Any, array: Any, index: Any) -> Any:
    """In a kernel, prefetch(array, index) starts loading that element into cache. Any index is safe."""
    import numba
    from numba.core import cgutils

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        _generate_prefetch(builder, builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t))

    return numba.void(array, index), generate_code


@define_intrinsic(lambda address: None)
def prefetch_address(_context: Any, address: Any) -> Any:
    """As `prefetch`, for an integer address."""
    import numba
    from numba.core import cgutils

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        _generate_prefetch(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t))

    return numba.void(numba.int64), generate_code


def _generate_prefetch(builder: Any, pointer: Any) -> None:
    from llvmlite import ir
    from numba.core import cgutils

    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    read_access, high_locality, data_cache = (cgutils.int32_t(flag) for flag in (0, 3, 1))
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [pointer, read_access, high_locality, data_cache])


@define_intrinsic(lambda length: np.empty(length, np.uint64))
def allocate_on_stack(_context: Any, length: Any) -> Any:
    """In a kernel, return a pointer to a constant number of uint64s, which can stay in registers."""
    import numba
    from numba.core import cgutils

    if not isinstance(length, numba.types.IntegerLiteral):
        return None  # Numba then tries again with the constant.

    def generate_code(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(numba.uint64), size=length.literal_value)

    return numba.types.CPointer(numba.uint64)(length), generate_code


def _load_scalar_in_python(address: int, scalar_type: type) -> Any:
    content = ctypes.string_at(int(address), np.dtype(scalar_type).itemsize)
    return np.frombuffer(content, scalar_type)[0]


@define_intrinsic(_load_scalar_in_python)
def load_scalar(_context: Any, address: Any, scalar_type: Any) -> Any:
    """In a kernel, load_scalar(address, np.float32) reads that type at an integer address, unchecked."""
    import numba

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.inttoptr(arguments[0], pointer_type), align=1)

    return scalar_type.instance_type(numba.int64, scalar_type), generate_code


@define_intrinsic(lambda array, start, value: int((array[start : start + VECTOR_LENGTH] < value).sum()))
def count_below(_context: Any, array: Any, start: Any, value: Any) -> Any:
    """In a kernel, count the values below `value` in array[start : start + VECTOR_LENGTH], with SIMD."""
    import numba
    from llvmlite import ir
    from numba.core import cgutils

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.DoubleType(), VECTOR_LENGTH)
        array_struct = context.make_array(array)(context, builder, arguments[0])
        start_index = arguments[1]
        if context.enable_boundscheck:
            last_index = builder.add(start_index, start_index.type(VECTOR_LENGTH - 1))
            for index in (start_index, last_index):
                cgutils.do_boundscheck(context, builder, index, array_struct.nitems)
        first_pointer = builder.gep(array_struct.data, [start_index])
        zeros = ir.Constant(ir.VectorType(cgutils.int32_t, VECTOR_LENGTH), None)
        broadcast = builder.insert_element(vector_type(ir.Undefined), arguments[2], cgutils.int32_t(0))
        loaded = builder.load(builder.bitcast(first_pointer, vector_type.as_pointer()), align=8)
        is_below = builder.fcmp_ordered("<", loaded, builder.shuffle_vector(broadcast, broadcast, zeros))
        return builder.zext(
            builder.ctpop(builder.bitcast(is_below, ir.IntType(VECTOR_LENGTH))), ir.IntType(64)
        )

    return numba.int64(array, numba.int64, numba.float64), generate_code


@contextmanager
def on_first_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` when a kernel is first found missing from the cache."""
    with (
        ExitStack() as stack,
        deferral.call_at_end(lambda: stack.enter_context(_listen_for_first_compile(callback))),
    ):
        yield


def _listen_for_first_compile(callback: Callable[[], None]) -> AbstractContextManager[Any]:
    from numba.core import event

    class FirstCompileListener(event.Listener):  # type: ignore[misc]
        was_called = False

        def on_start(self, _: object) -> None:
            if not self.was_called:
                self.was_called = True
                callback()

        def on_end(self, _: object) -> None:
            pass

    return event.install_listener("numba:compile", FirstCompileListener())
