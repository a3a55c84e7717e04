"""A cached property that takes no lock."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:
    import functools

    class cached_property(functools.cached_property):
        """As in Python 3.12.

        That of 3.11 holds one lock for all instances while it computes. Fits in several threads
        then wait for one another, and a process that is forked meanwhile waits for ever.
        """

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            """Compute the value, and keep it on the instance."""
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))
