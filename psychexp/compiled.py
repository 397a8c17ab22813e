"""Numba decorators, and the elementary functions that the compiled kernels share.

Numba invalidates a cached kernel only when the file that defines it changes. After an edit here,
delete the other modules' cached kernels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable


def _make_compiler(**options: Any) -> Callable[[Callable], Any]:
    """Return `njit(**options)` as a decorator that caches the machine code where it can."""

    def compile_function(function: Callable) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # neither the installation nor the home directory is writable
            return njit(**options)(function)

    return compile_function


# A `kernel` may reorder sums so that they vectorise, and an `ordered_kernel` may not. In both,
# NaN and infinity keep their meaning.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}
kernel = _make_compiler(nogil=True, error_model="numpy", fastmath=_FASTMATH_FLAGS)
ordered_kernel = _make_compiler(nogil=True, error_model="numpy", fastmath={"contract"})

# These functions are inlined into the calling kernel. Called from Python, they are interpreted.
inlined = register_jitable(error_model="numpy", fastmath=_FASTMATH_FLAGS, forceinline=True)
ordered_inlined = register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=True)


@njit(error_model="numpy", fastmath={"contract"}, forceinline=True)
def negative_exp(t: float) -> float:
    """Return exp(−t) for t ≥ 0, to within a few ulps. Unlike libm's `exp`, it vectorises.

    With k = round(−t / ln 2) and x = −t − k ln 2, the result is 2ᵏ times a Taylor series in x.
    """
    t = min(t, 700.0)
    # Adding 1.5 · 2⁵² rounds to an integer, which is then in the low bits of the mantissa.
    shifted = 6755399441055744.0 - t * 1.4426950408889634
    k = shifted - 6755399441055744.0
    # The two constants sum to ln 2.
    x = -t - k * 0.6931471803691238 - k * 1.9082149292705877e-10
    x2 = x * x
    x4 = x2 * x2
    low_terms = 1 + x + x2 * (1 / 2 + x * (1 / 6))
    middle_terms = 1 / 24 + x * (1 / 120) + x2 * (1 / 720 + x * (1 / 5040))
    high_terms = 1 / 40320 + x * (1 / 362880) + x2 * (1 / 3628800 + x * (1 / 39916800))
    series = low_terms + x4 * (middle_terms + x4 * (high_terms + x4 * (1 / 479001600)))
    power_of_two = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return series * power_of_two


@njit(error_model="numpy", fastmath={"contract"}, forceinline=True)
def negative_exp_float32(t: np.float32) -> np.float32:
    """Return exp(−t) for t ≥ 0 in single precision, which doubles the values per SIMD vector."""
    f32 = np.float32
    t = min(t, f32(80))
    # Adding 1.5 · 2²³ rounds to an integer, as in the double-precision function.
    shifted = f32(12582912) - t * f32(1.442695)
    k = shifted - f32(12582912)
    x = -t - k * f32(0.693359375) + k * f32(2.1219444e-4)
    x2 = x * x
    high_terms = f32(1 / 24) + x * f32(1 / 120) + x2 * f32(1 / 720)
    series = f32(1) + x + x2 * (f32(1 / 2) + x * f32(1 / 6) + x2 * high_terms)
    power_of_two = np.int32((f32(shifted).view(np.int32) + 127) << 23).view(np.float32)
    return series * power_of_two


@njit(error_model="numpy", fastmath={"contract"}, forceinline=True)
def logarithm(x: float) -> float:
    """Return log(x) for a finite x > 0, to within a few ulps. Unlike libm's `log`, it vectorises.

    With x = m · 2ᵉ and √½ ≤ m < √2, the result is e ln 2 + 2 artanh((m − 1) / (m + 1)).
    """
    bits = np.float64(x).view(np.int64)
    # The hexadecimal constant is the bit pattern of √½.
    biased_exponent = np.int64(np.uint64(bits - 0x3FE6A09E667F3BCD + (1023 << 52)) >> np.uint64(52))
    m = np.int64(bits - ((biased_exponent - 1023) << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low_terms = 1 + z * (1 / 3) + z2 * (1 / 5 + z * (1 / 7))
    high_terms = 1 / 9 + z * (1 / 11) + z2 * (1 / 13 + z * (1 / 15)) + z4 * (1 / 17 + z * (1 / 19))
    exponent = np.int64(biased_exponent | 0x4330000000000000).view(np.float64) - (2.0**52 + 1023)
    return exponent * 0.6931471805599453 + 2 * s * (low_terms + z4 * high_terms)


@_make_compiler()
def take_submatrix(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `matrix[np.ix_(rows, columns)]` for non-negative indices.

    Every fit starts with this, and it is several times faster than NumPy's indexing.
    """
    submatrix = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        for j in range(len(columns)):
            submatrix[i, j] = matrix[np.uint64(rows[i]), np.uint64(columns[j])]
    return submatrix
