"""Progress bars, which appear only once work has turned out to be long."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from tqdm.auto import tqdm

Item = TypeVar("Item")
SECONDS_BEFORE_BAR = 2.0


class Progress:
    """A context that counts work in some `unit`, and shows a bar once that has gone on for long."""

    def __init__(self, unit: str, total: int | None, wanted: bool) -> None:
        self.unit = unit
        self.total = total
        self.due = time.perf_counter() + SECONDS_BEFORE_BAR if wanted else math.inf
        self.bar: tqdm | None = None

    def reach(self, done: int) -> None:
        """Say how much has been done."""
        if self.bar is None and time.perf_counter() > self.due:
            # It takes longer to import than most fits take to run.
            from tqdm.auto import tqdm

            self.bar = tqdm(
                total=self.total, initial=done, desc="fitting", unit=f" {self.unit}", leave=False
            )
        if self.bar is not None:
            self.bar.update(done - self.bar.n)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()


def counted(items: Iterable[Item], unit: str, wanted: bool) -> Iterator[Item]:
    """Yield the items, and show a bar of how many are done if that takes long."""
    items = list(items)
    with Progress(unit, len(items), wanted and len(items) > 1) as progress:
        for done, item in enumerate(items, 1):
            yield item
            progress.reach(done)
