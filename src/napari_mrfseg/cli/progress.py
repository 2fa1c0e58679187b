"""The progress bar of the command line."""

from collections.abc import Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

lazy from napari_mrfseg.jit import COMPILING_MESSAGE, notify_on_compile
lazy from napari_mrfseg.progress import ProgressCallback

BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Show a progress bar on a terminal, and yield the callback that updates it.

    The bar is erased on exit, so that an error message is the only line that remains.
    """
    with tqdm(total=1, bar_format=BAR_FORMAT, disable=None, leave=False) as bar:

        def update_bar(description: str, fraction: float) -> None:
            bar.n = fraction
            bar.set_description_str(description)

        with notify_on_compile(lambda: bar.set_description_str(COMPILING_MESSAGE)):
            yield update_bar
