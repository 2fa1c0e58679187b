"""Compiling kernels with numba.

Numba invalidates a cached kernel only when the kernel's own file changes, and compiles globals in
as constants. So a kernel must share a file with every function that it calls and every constant
that it reads; other values are arguments. Kernels do not check bounds: their callers do.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

from numba import njit
from numba.core import event

COMPILING_MESSAGE = "Compiling for this computer. This happens once and takes some seconds."


def kernel[Function: Callable[..., object]](function: Function, **options: object) -> Function:
    """Compile `function` on first use, without the GIL, and cache it on disk if possible.

    `options` are passed to `numba.njit`.
    """
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, njit(function, cache=True, **options))
    except RuntimeError:  # neither the package directory nor the user's cache is writable
        return cast(Function, njit(function, **options))


def loose_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a kernel whose floating-point sums may be reordered, so that they vectorise."""
    return kernel(function, fastmath={"reassoc", "nsz", "contract"})


def helper[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that only kernels call, inlined into each caller."""
    return cast(Function, njit(function, error_model="numpy", forceinline=True))


@contextmanager
def notify_on_compile(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` whenever a kernel is compiled, but not when it is loaded from the cache."""

    class CompileListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            callback()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", CompileListener()):
        yield
