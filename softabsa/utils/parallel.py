"""A thread pool for independent numerical tasks, sized to this process's CPU allocation."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from joblib import cpu_count
from threadpoolctl import threadpool_limits


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` to `items` in a thread pool.

    BLAS is limited to one thread in each worker thread, to avoid oversubscription.
    """
    if len(items) < 2:
        return list(map(function, items))
    with threadpool_limits(1), ThreadPoolExecutor(_get_thread_count()) as pool:
        return list(pool.map(function, items))


def _get_thread_count() -> int:
    """Return OMP_NUM_THREADS, which joblib and Dask set in their workers, or the CPU count."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(limit), 1) if limit.isdecimal() else int(cpu_count())
