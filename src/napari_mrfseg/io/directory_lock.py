"""An exclusive lock on an output directory, between processes and between threads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket  # type: ignore[import-untyped]

from napari_mrfseg.errors import InputError


@contextmanager
def lock_directory(directory: Path, lock_name: str, *, holder: str, content: str) -> Iterator[None]:
    """Create `directory`, and hold the operating system's lock on the file `lock_name` in it.

    A killed process releases its lock, so a lock file that it leaves blocks nothing.

    Raises
    ------
    InputError
        If the directory is not writable, or if it is locked. The message names the `content`,
        such as "maps", or the `holder`, such as "batch".
    """
    lock_path = directory.resolve() / lock_name
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locket.lock_file(str(lock_path), timeout=0))
            if not lock_path.exists():  # its holder deleted it after this call had opened it
                raise locket.LockError
        except locket.LockError:
            raise InputError(
                f"Another {holder} is running in {directory}. Stop it, or give another directory."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot keep {content} in {directory}: {error.strerror}. Give a writable one."
            ) from error
        try:
            yield
        finally:
            with suppress(OSError):  # Windows does not delete an open file
                lock_path.unlink()
