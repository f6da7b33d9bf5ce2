"""Doing several pieces of work at once, with their results in order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def overlapped[Item, Result](
    work: Callable[[Item], Result], items: Iterator[Item], threads: int, size: Callable[[Item], float]
) -> Iterator[Result]:
    """`map`, on threads. `items` is read on the caller's thread, and if it fails, the earlier results come first.

    An item of `size` 1 takes one thread's share of the read-ahead, so that huge ones do not pile up in memory.
    A lone item starts no thread.
    """
    running: deque[tuple[float, Future[Result]]] = deque()
    held: list[Item] = []  # the first item, until there is a second
    failure: Exception | None = None
    pool = ThreadPoolExecutor(threads)
    try:
        while True:
            try:
                held.append(next(items))
            except Exception as end:
                failure = None if isinstance(end, StopIteration) else end
                break
            if running or len(held) > 1:
                running.extend((max(1, size(item)), pool.submit(work, item)) for item in held)
                held.clear()
            while len(running) > 1 and sum(share for share, _ in running) > 2 * threads:
                yield running.popleft()[1].result()
        while running:
            yield running.popleft()[1].result()
        yield from map(work, held)
    finally:
        pool.shutdown(cancel_futures=True)
    if failure:
        raise failure
