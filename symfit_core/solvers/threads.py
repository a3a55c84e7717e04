"""Work on other threads, which Ctrl-C stops and which never outlives the call that began it.

Compiled code writes through bare pointers, so a thread that went on after its caller had left
would write to freed memory. `concurrent.futures` cannot rule that out: KeyboardInterrupt may be
raised between any two lines of its own Python, and then a task is lost or a lock stays held. The
caller's side of a `TaskGroup` uses only C locks and queues, and can be broken off at any line.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cache, partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import Generic, Protocol, Self, TypeVar

from symfit_core.solvers.cores import thread_count

Item = TypeVar("Item")
Done = TypeVar("Done")
Done_co = TypeVar("Done_co", covariant=True)

# Not every way of interrupting Python wakes a thread that waits for a lock.
_SECONDS_BETWEEN_LOOKS = 0.05


class Stoppable(Protocol):
    """A C structure whose compiled loops end early, with no result, once `stopped` is set."""

    stopped: int


class _Stopped(BaseException):
    """Ends a task whose caller has left."""


class _Place(threading.local):
    # The group for which this thread is working, if any.
    group: TaskGroup | None = None


_here = _Place()


class Task(Generic[Done_co]):
    """A call that a group makes on another thread."""

    def __init__(self, group: TaskGroup, function: Callable[[], Done_co]) -> None:
        self._group = group
        self._function = function
        self._error: BaseException | None = None
        self._is_wanted = True
        self._has_ended = False
        self._running = threading.Lock()
        self._ended = threading.Lock()
        self._ended.acquire()
        group.tasks.add(self)

    def run(self) -> None:
        """Make the call on this thread, unless it has been called off."""
        with self._running:
            _here.group = self._group
            try:
                raise_if_cancelled()
                if self._is_wanted:
                    self._value = self._function()
            except BaseException as error:
                self._error = error
            _here.group = None
            self._has_ended = True
        self._ended.release()

    def result(self) -> Done_co:
        """Wait for the call's value, or raise its error."""
        while not self._has_ended:
            self._ended.acquire(timeout=_SECONDS_BETWEEN_LOOKS)
        self._group.tasks.discard(self)
        if self._error is not None:
            raise self._error
        return self._value

    def call_off(self) -> None:
        """Keep the call from beginning, or wait for its end if it has begun."""
        self._is_wanted = False
        with self._running:
            pass


class TaskGroup:
    """A context whose tasks have all ended, or will never begin, by the time that it is left."""

    def __init__(self) -> None:
        self.tasks: set[Task[object]] = set()
        self.subjects: dict[int, Stoppable] = {}
        self.is_stopped = False

    def start(self, function: Callable[[], Done], threads: int) -> Task[Done]:
        """Hand a call to a pool of so many threads."""
        task = Task(self, function)
        _queue(os.getpid(), threads).put(task)
        return task

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.is_stopped = True
            for subject in list(self.subjects.values()):
                subject.stopped = True
            for task in list(self.tasks):
                task.call_off()
            self.tasks.clear()
        except BaseException:
            # A signal at this point must not free memory that is still in use.
            self.__exit__()
            raise


class Delegated(Generic[Done]):
    """A function that counts as a group's task when another library runs it on a thread.

    It is pickled as the plain function, since another process shares no memory with the group.
    """

    def __init__(self, group: TaskGroup, function: Callable[..., Done]) -> None:
        self._group = group
        self._function = function

    def __call__(self, *args: object) -> Done:
        """Run as one of the group's tasks."""
        task = Task(self._group, partial(self._function, *args))
        task.run()
        return task.result()

    def __reduce__(self) -> tuple[object, ...]:
        return partial, (self._function,)


@cache
def _queue(process: int, threads: int) -> SimpleQueue[Task[object]]:
    """The tasks of a pool. A forked child has another process number, and so gets its own."""
    tasks: SimpleQueue[Task[object]] = SimpleQueue()

    def serve() -> None:
        while True:
            tasks.get().run()

    for _ in range(threads):
        threading.Thread(target=serve, name="symfit_core", daemon=True).start()
    return tasks


def raise_if_cancelled() -> None:
    """End the task that this thread is running, if its caller has left."""
    if (group := _here.group) is not None and group.is_stopped:
        raise _Stopped


def threads_for(asked: int | None) -> int:
    """The threads that some work may use. A task already has its share, and starts no more."""
    return thread_count(asked) if _here.group is None else 1


def in_threads(
    function: Callable[[Item], Done], items: Iterable[Item], threads: int | None
) -> Generator[Done, None, None]:
    """`map` on a thread pool. Iterate over it directly, so that an exception closes it at once."""
    items = iter(items)
    first = list(islice(items, 2))
    items = chain(first, items)
    if len(first) < 2 or (count := threads_for(threads)) == 1:
        yield from map(function, items)
        return
    with TaskGroup() as group:
        pending = deque[Task[Done]]()
        for item in items:
            pending.append(group.start(partial(function, item), count))
            if len(pending) >= 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def run_interruptibly(
    subject: Stoppable, calls: Sequence[Callable[[], object]], threads: int = 1
) -> None:
    """Make long compiled calls side by side, while this thread listens for Ctrl-C.

    Python hears no signal while it is in compiled code. The subject must be the calls' own, since
    it is left stopped if they are broken off.
    """
    if (group := _here.group) is not None:
        group.subjects[id(subject)] = subject
        for call in calls:
            raise_if_cancelled()
            call()
        del group.subjects[id(subject)]
        raise_if_cancelled()
    elif len(calls) == 1 and threading.current_thread() is not threading.main_thread():
        calls[0]()
    else:
        with TaskGroup() as group:
            group.subjects[id(subject)] = subject
            for task in [group.start(call, threads) for call in calls]:
                task.result()
            group.subjects.clear()


def run_shared(calls: Sequence[Callable[[], object]], threads: int) -> None:
    """Make short calls that draw on one stock of work, the first of them on this thread.

    That one does all the work that others have not taken, so no call waits for a thread to wake.
    """
    if len(calls) == 1:
        calls[0]()
        return
    with TaskGroup() as group:
        for call in calls[1:]:
            group.start(call, threads)
        calls[0]()
