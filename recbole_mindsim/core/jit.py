"""Compiles functions with Numba.

The classes here override private parts of Numba, which is why ``setup.py`` pins its version. They replace its
optimisation passes by fewer, and skip those for functions that are inlined anyway. Measured on a Zen 2, the simulator's
step then compiles in 16 seconds instead of 46.
"""

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from recbole_mindsim.core.storage import code_digest

HAS_WIDE_VECTORS = bool(binding.get_host_cpu_features().get("avx512f"))
"""Whether the processor has AVX-512. Compiled code depends on this, whichever CPU Numba is told to compile for."""


class _PackageCache(FunctionCache):
    """Numba's cache, keyed on the whole package.

    Numba notices a change only to the file of the function itself. But the functions that it calls and the constants
    that it reads are compiled in too, and they may lie in any file.
    """

    def _index_key(self, *arguments: Any) -> Any:
        """Return Numba's cache key, extended by a digest of the package's source and by whether there is AVX-512."""
        return super()._index_key(*arguments), code_digest(), HAS_WIDE_VECTORS

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached machine code for ``signature``, or None if it has yet to be compiled.

        This replaces Numba's method, which first imports the compiler and so takes half a second longer.
        """
        cached = None
        with self._guard_against_spurious_io_errors():
            cached = self._load_overload(signature, context)
        # These two entry points of the simulator are slow enough to compile that the user is told about the wait.
        part = {"step": "the environments' step", "respond": "the site's step"}.get(self._py_func.__name__)
        if cached is None and part:
            print(f"Compiling {part}, which takes about 20 seconds the first time.", file=sys.stderr)
        return cached


class _LightlyOptimisedLibrary(JITCodeLibrary):
    """Optimises less than Numba does: it runs one pipeline of passes, at level 2, and interleaves no loops."""

    def _pass_builder(self) -> Any:
        """Return LLVM's builder of optimisation passes, set to vectorise and unroll loops but not to interleave."""
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        options.loop_interleaving = False
        options.loop_unrolling = True
        return binding.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: Any) -> None:
        """Simplify each function on its own. Without that, no loop is vectorised later."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                builder = self._pass_builder()
                builder.getFunctionPassManager().run(function, builder)

    def _optimize_final_module(self) -> None:
        """Optimise the linked module as a whole, in one run of the lighter passes."""
        builder = self._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class _LinkedOnlyLibrary(_LightlyOptimisedLibrary):
    """Holds a function that only compiled code calls. It gets no machine code, since its caller optimises the whole."""

    def _optimize_final_module(self) -> None:
        """Skip the optimisation, which happens once this function is linked into its caller."""

    def _finalize_final_module(self) -> None:
        """Finalise a module that holds only the variable for the function's environment, which Numba writes to."""
        self._finalized = True
        variables = self._get_module_for_linking().global_variables
        environments = [str(variable) for variable in variables if "NumbaEnv" in variable.name]
        self._final_module = binding.parse_assembly("\n".join(environments))
        super()._finalize_final_module()


class _QuickCompiler(Compiler):
    """Numba's compiler with the libraries above."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile ``function`` without garbage collection, since each collection would walk through all of torch."""
        # ``no_cpython_wrapper`` is set for a function that only compiled code calls.
        library_class = (
            _LinkedOnlyLibrary if self.state.flags.no_cpython_wrapper else _LightlyOptimisedLibrary
        )
        self.state.library = library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


_njit = partial(
    numba.njit,
    pipeline_class=_QuickCompiler,
    nogil=True,
    no_cfunc_wrapper=True,
    error_model="numpy",
    fastmath={"contract", "reassoc", "nsz", "arcp"},  # all but those that forbid infinities
    _nrt=False,  # threads would fight over the reference counts of the arrays that they share
)


def _for_compiled_callers(function: Callable[..., Any], **options: bool) -> Any:
    """Return ``function`` as a Numba function that only compiled code can call. ``options`` go to ``numba.njit``.

    It is compiled once for each set of argument types. By default, Numba would compile it again for each constant
    that it is called with.
    """
    dispatcher = _njit(no_cpython_wrapper=True, **options)(function)
    get_call_template = dispatcher.get_call_template

    def without_literals(argument_types: tuple, keyword_types: dict) -> Any:
        return get_call_template(tuple(map(numba.types.unliteral, argument_types)), keyword_types)

    dispatcher.get_call_template = without_literals
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """Decorate a function that only compiled code calls, and that is inlined there."""
    return _for_compiled_callers(function, forceinline=True)


def subroutine(function: Callable[..., Any]) -> Any:
    """Decorate a function that only compiled code calls, and whose work is long enough to be worth a call."""
    return _for_compiled_callers(function, forceinline=False)  # or it would take over its caller's setting


def compiled(function: Callable[..., Any]) -> Any:
    """Decorate a function that Python calls. It is compiled on first use, and then kept in Numba's cache."""
    dispatcher: Any = _njit(function)
    with suppress(RuntimeError):  # where no folder is writable, each process compiles anew
        dispatcher._cache = _PackageCache(function)
    return dispatcher
