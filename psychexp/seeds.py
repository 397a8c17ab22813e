"""Random streams named by a recorded seed and a purpose."""

import hashlib
from collections.abc import Callable

import numpy as np


def derive_seed(*parts: object) -> int:
    """Return a seed that depends only on `parts`, not on call order or the number of workers."""
    key = "\0".join(map(str, parts))
    digest = hashlib.sha256(key.encode()).digest()
    return int.from_bytes(digest[:6], "big")


def make_rng(*parts: object) -> np.random.Generator:
    """Return a generator seeded by `parts`: a recorded seed, and names for its purpose."""
    return np.random.default_rng(derive_seed(*parts))


def make_lazy_rng(*parts: object) -> Callable[[], np.random.Generator]:
    """Return a function that returns one `make_rng(*parts)`, which is seeded on the first call."""
    rng = None

    def get_rng() -> np.random.Generator:
        nonlocal rng
        rng = rng or make_rng(*parts)
        return rng

    return get_rng
