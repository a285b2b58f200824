"""Progress bars on standard error. They render only on a terminal, not in logs or pipes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress


@contextmanager
def show_progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar labeled `description`, and yield a callback that takes `(completed, total)`."""
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(escape(description), total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)


def track_progress[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield `items` while a bar labeled `description` counts them up to `total`."""
    with show_progress_bar(description) as report_progress:
        for completed, item in enumerate(items, start=1):
            yield item
            report_progress(completed, total)
