"""A cached property for objects that threads share."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """A cached property with no lock. Threads that race to compute it all get the first value.

        In Python 3.11, functools' version holds one lock for all instances, which a forked child
        may inherit and wait on for ever. In 3.12 it lets a later value replace an array whose
        address is in use.
        """

        def __get__(self, instance: object, owner: type | None = None) -> object:
            """Compute the value, and keep it on the instance."""
            if instance is None:
                return self
            value = self.func(instance)
            # A value that a subclass has asked of `super()` is not the instance's own.
            if getattr(type(instance), self.attrname) is not self:
                return value
            return instance.__dict__.setdefault(self.attrname, value)
