"""Telling the types of other libraries apart by their attributes, without importing them."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

# Whether a type has an attribute. A miss costs `hasattr` itself a fortieth of a small fit.
type_has: Callable[[type, str], bool] = lru_cache(maxsize=4096)(hasattr)
