"""A cached property for objects that threads share."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """It takes no lock, and threads that race to compute it all get the first value.

        That of Python 3.11 holds one lock for all instances, which a forked child may inherit and
        wait on for ever. That of 3.12 lets a later value replace an array whose address is in use.
        """

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            """Compute the value, and keep it on the instance."""
            if instance is None:
                return self
            value = self.func(instance)
            # A value that a subclass has asked of `super()` is not the instance's own.
            if getattr(type(instance), self.attrname) is not self:
                return value
            return instance.__dict__.setdefault(self.attrname, value)
