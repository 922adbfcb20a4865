"""Decorators that compile kernels with Numba: on first use, once, and without the GIL."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar, cast

from whyso.core.imports import disable_gc
from whyso.core.kernel_cache import jit_with_cache, skip_context_refresh

with disable_gc():
    import numba
    from numba.core import event
    from numba.core.compiler_lock import global_compiler_lock

FunctionT = TypeVar("FunctionT", bound=Callable[..., object])

# Without Numba's runtime a kernel cannot allocate, and so pays nothing to count references. Callers provide memory.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: FunctionT) -> FunctionT:
    """Compile a function that Python calls, and cache it on disk."""
    dispatcher = jit_with_cache(partial(numba.njit, nogil=True, **_OPTIONS), function)
    skip_context_refresh(dispatcher)
    return cast(FunctionT, dispatcher)


def inlined(function: FunctionT) -> FunctionT:
    """Compile a helper into each kernel that calls it.

    Numba would compile the helper again for each constant argument. Only a helper with a parameter named `lanes`
    needs that, so all others are compiled once for each combination of argument types.
    """
    dispatcher = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    get_call_template = getattr(dispatcher, "get_call_template", None)  # absent under NUMBA_DISABLE_JIT
    if get_call_template and "lanes" not in function.__annotations__:

        def get_nonliteral_template(argument_types: tuple[object, ...], keyword_types: dict[str, object]) -> object:
            return get_call_template(tuple(map(numba.types.unliteral, argument_types)), keyword_types)

        dispatcher.get_call_template = get_nonliteral_template
    return cast(FunctionT, dispatcher)


def routine(function: FunctionT) -> FunctionT:
    """Compile a helper that kernels call, and that is too large to inline."""
    return cast(FunctionT, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Announces the first compilation of a kernel, and disables garbage collection during each.

    Numba's compiler lock keeps the events in order.
    """

    def __init__(self) -> None:
        self.has_announced = False
        self.active_compilations: list[ExitStack] = []

    def on_start(self, start_event: event.Event) -> None:
        """Handle the start of a compilation, which may be nested in another."""
        self.active_compilations.append(ExitStack())
        module_name = start_event.data["dispatcher"].py_func.__module__ or ""
        if not module_name.startswith("whyso."):
            return
        self.active_compilations[-1].enter_context(disable_gc())
        if not self.has_announced:
            self.has_announced = True
            print("whyso is compiling kernels for this machine. Each is compiled once.", file=sys.stderr)

    def on_end(self, end_event: event.Event) -> None:
        """Handle the end of the innermost compilation."""
        if self.active_compilations:  # whyso may have been imported during another library's compilation
            self.active_compilations.pop().close()


# A forked child would deadlock on the lock of a thread that was compiling.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
event.register("numba:compile", _CompilationListener())
