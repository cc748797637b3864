"""Compiling kernels, and caching them between runs.

This module, `simd` and `byte_operations` hold every use of Numba's private API.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba import extending, types
from numba.core import caching, codegen, compiler, compiler_lock, registry, runtime, serialize
from numba.core.typing import templates

from sparkvec.storage.paths import get_cache_directory

_CHECKSUM_BYTES = hashlib.sha256().digest_size

# Casts inside kernels, typed as returning Python's int and float.
int64 = cast(Callable[[Any], int], np.int64)
float32 = cast(Callable[[Any], float], np.float32)


def initialize_runtime() -> None:
    """Prepare to run cached kernels. Numba's own cache would also import all the registries of its compiler."""
    with compiler_lock.global_compiler_lock:
        runtime.rtsys.initialize(registry.cpu_target.target_context)


def _iter_kernel_sources(directory: Traversable) -> Iterator[bytes]:
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _iter_kernel_sources(entry)
        elif entry.name.endswith(".py"):
            source = entry.read_bytes()
            if directory.name == "numerics" or __name__.encode() in source:
                yield source


@cache
def _compute_source_digest() -> bytes:
    """A digest of this package and of every module that imports this one, since a kernel inlines its callees."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for source in _iter_kernel_sources(resources.files("sparkvec")):
        digest.update(source)
    return digest.digest()


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """One file for each compiled kernel, in the user's cache directory.

    Numba's own cache misses a change in a callee's file, raises from a zip or a read-only install, and
    shares an index among processes. Here an unwritable directory costs only the compile time.

    A file starts with the SHA-256 of its payload, since LLVM crashes on corrupt machine code. An incomplete file
    is thus a cache miss too, so files are written directly, and a killed process leaves no temporary file.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def _get_cache_path(self, signature: Any, code_generator: Any) -> Path:
        constants = [cell.cell_contents for cell in self.function.__closure__ or ()]
        key = (self.function.__module__, self.function.__qualname__, constants, code_generator.magic_tuple())
        arguments = [str(argument) for argument in signature]
        name = hashlib.sha256(_compute_source_digest() + repr((key, arguments)).encode()).hexdigest()[:32]
        return Path(get_cache_directory(), "kernels", name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        initialize_runtime()
        path = self._get_cache_path(signature, context.codegen())
        try:
            content = path.read_bytes()
        except OSError:
            return None
        payload = content[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != content[:_CHECKSUM_BYTES]:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._get_cache_path(signature, result.codegen)
        payload = serialize.dumps(result._reduce())
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(hashlib.sha256(payload).digest() + payload)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL. No fast-math flag is set, so NaN survives.

    The values that it closes over are compile-time constants; they must be numbers or tuples of them.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = _KernelCache(function)
    return cast(F, compiled)


def register_builtin(function: Any, define: Callable[..., Any], type_patterns: Sequence[Any] = ()) -> None:
    """Let kernels call `function` with positional arguments that match one of `type_patterns`, or with any.

    `define` maps argument types to a signature and a function that emits the code, or to None. Unlike
    `numba.extending.overload`, this compiles no wrapper function.
    """

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, argument_types: Any, keyword_types: Any) -> Any:
            definition = None if keyword_types else define(*map(types.unliteral, argument_types))
            return definition[0] if definition else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return define(*signature.args)[1](context, builder, signature, values)

    templates.infer_global(function, types.Function(Template))
    for pattern in type_patterns or [(types.VarArg(types.Any),)]:
        extending.lower_builtin(function, *pattern)(emit)


class _InlineLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is only linked into kernels. Numba would optimize it and generate its machine code, both again
    at each level of inlining."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call, with positional arguments. It may not allocate.

    It is inlined, so constant arguments fold.
    """

    @cache
    def define_call(*argument_types: Any) -> tuple[Any, Any]:
        target = registry.cpu_target
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
        flags.nrt = False
        flags.error_model = "numpy"
        library = _InlineLibrary(target.target_context.codegen(), function.__qualname__)
        result = compiler.compile_extra(
            target.typing_context, target.target_context, function, argument_types, None, flags, {}, library
        )

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([library])
            return context.call_internal(builder, result.fndesc, signature, values)

        return result.signature, emit

    register_builtin(function, define_call)
    return function
