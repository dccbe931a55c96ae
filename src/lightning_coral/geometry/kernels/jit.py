"""How the kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_SOURCE_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile an entry point on first use. It releases the GIL and is cached on disk where a folder is writable."""
    # Numba watches only the file that defines a kernel, not those of the helpers compiled into it.
    # Cache files are named after the function, so this keeps an edited helper from being served stale.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # Neither the package's folder nor the user's cache is writable.
        compiled.enable_caching()
    return compiled


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it. It may not allocate, and so counts no references."""
    return numba.njit(
        function, forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )
