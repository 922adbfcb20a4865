"""The tree kernels on a CUDA device. Only `require_cuda` works without the `cuda` extra."""

from importlib.util import find_spec

from whyso.core.errors import WhysoError


def require_cuda() -> None:
    """Raise unless numba-cuda is installed and finds a device."""
    alternative = "or pass device='cpu' to the Explainer."
    if not find_spec("numba_cuda"):
        raise WhysoError(
            "Tree values on a CUDA device need the numba-cuda package. Install whyso's `cuda` extra for CUDA 13 "
            f"or its `cuda12` extra for CUDA 12, {alternative}"
        )
    try:
        from numba import cuda

        cuda.current_context()
    except Exception as error:  # the driver, its bindings and Numba share no base class
        cause = " ".join(str(error).split())
        raise WhysoError(
            f"No CUDA device is available ({type(error).__name__}: {cause}). Run on a machine with an NVIDIA GPU and "
            f"its driver, in a process that was not forked after CUDA was initialized, {alternative}"
        ) from error
