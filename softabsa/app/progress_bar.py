"""A terminal progress bar for long-running steps."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from softabsa.app.escaping import escape_for_terminal
from softabsa.utils.arrays import ProgressCallback

_console = Console(stderr=True)
# Concurrent steps share one display, because two displays would overwrite each other.
_display = progress.Progress(
    progress.TextColumn("{task.description}", markup=False),
    progress.BarColumn(),
    progress.TaskProgressColumn(),
    progress.TimeElapsedColumn(),
    console=_console,
    transient=True,
    redirect_stdout=False,
    disable=not _console.is_interactive,
)
_display_lock = threading.Lock()


@contextmanager
def show_progress_bar(description: str) -> Iterator[ProgressCallback]:
    """Draw a bar on an interactive stderr, and yield a callback that takes the fraction done."""
    with _add_progress_task(escape_for_terminal(description)) as task_id:
        yield lambda fraction: _display.update(
            task_id, completed=100 * min(float(fraction), 1), total=100
        )


@contextmanager
def _add_progress_task(description: str) -> Iterator[progress.TaskID]:
    with _display_lock:
        task_id = _display.add_task(description, total=None)
        _display.start()
    try:
        yield task_id
    finally:
        with _display_lock:
            _display.remove_task(task_id)
            if not _display.tasks:
                _display.stop()
