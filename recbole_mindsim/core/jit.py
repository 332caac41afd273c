"""Compiling with Numba, and running what is compiled on several cores."""

import gc
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from recbole_mindsim.core.storage import code_digest

HAS_WIDE_VECTORS = bool(binding.get_host_cpu_features().get("avx512f"))
"""Compiled code depends on this, whichever CPU Numba is told to compile for."""


class _Cache(FunctionCache):
    """Numba's cache, keyed on the whole package.

    Numba notices a change only to the file of the function itself. But the functions that it calls and the constants
    that it reads are compiled in too, and they may lie in any file.
    """

    def _index_key(self, *arguments: Any) -> Any:
        return super()._index_key(*arguments), code_digest(), HAS_WIDE_VECTORS

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without first importing all that a compilation needs, which takes half a second."""
        with self._guard_against_spurious_io_errors():
            if (found := self._load_overload(signature, context)) or self._py_func.__name__ not in (
                "step",
                "respond",
            ):
                return found
        print("Compiling the simulator's step, which takes about 20 seconds the first time.", file=sys.stderr)
        return None


class _Library(JITCodeLibrary):
    """Optimises less than Numba's own. Our loops are short, so unrolling them would only add code and waiting."""

    def _passes(self) -> Any:
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.loop_interleaving, options.loop_unrolling = True, False, False
        return binding.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: Any) -> None:
        """Without these passes no loop is vectorised later."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                (passes := self._passes()).getFunctionPassManager().run(function, passes)

    def _optimize_final_module(self) -> None:
        (passes := self._passes()).getModulePassManager().run(self._final_module, passes)


class _LinkedOnly(_Library):
    """Code that only compiled code calls. Its caller optimises the whole."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Numba writes to the function's environment, so that variable alone gets an address."""
        self._finalized = True
        variables = self._get_module_for_linking().global_variables
        self._final_module = binding.parse_assembly(
            "\n".join(str(each) for each in variables if "NumbaEnv" in each.name)
        )
        super()._finalize_final_module()


class _Compiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = _LinkedOnly if self.state.flags.no_cpython_wrapper else _Library
        self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        collects = gc.isenabled()
        gc.disable()  # each collection would walk through all of torch
        try:
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()


_njit = partial(
    numba.njit,
    pipeline_class=_Compiler,
    nogil=True,
    no_cfunc_wrapper=True,
    error_model="numpy",
    fastmath={"contract", "reassoc", "nsz", "arcp"},  # all but those that forbid infinities
    _nrt=False,  # threads would fight over the reference counts of the arrays that they share
)


def _internal(function: Callable[..., Any], **options: bool) -> Any:
    """Numba would compile it again for each constant that it is called with."""
    dispatcher = _njit(no_cpython_wrapper=True, **options)(function)
    typed = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: typed(tuple(map(numba.types.unliteral, kinds)), named)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """For compiled code to call. It is inlined."""
    return _internal(function, forceinline=True)


def subroutine(function: Callable[..., Any]) -> Any:
    """As ``inlined``, for work that is long enough to be worth a call."""
    return _internal(function)


def compiled(function: Callable[..., Any]) -> Any:
    """For Python to call. It compiles on first use, into Numba's cache."""
    dispatcher: Any = _njit(function)
    with suppress(RuntimeError):  # where no folder is writable, each process compiles anew
        dispatcher._cache = _Cache(function)
    return dispatcher


def in_parallel(work: Callable[[int, int, int], Any], count: int, threads: int) -> list[Any]:
    """``work(thread, first, last)`` for equal shares of ``count``.

    These are Python's threads. Numba's own either cannot be called from two threads or cannot survive a fork.
    """
    if threads == 1:
        return [work(0, 0, count)]
    shares = [
        (thread, count * thread // threads, count * (thread + 1) // threads) for thread in range(threads)
    ]
    others = [_pool(os.getpid()).submit(work, *share) for share in shares[1:]]
    try:
        return [work(*shares[0]), *(other.result() for other in others)]
    finally:
        for other in others:  # also after an interrupt, nothing may go on writing
            other.exception()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())
