"""The exceptions that are shown to users."""


class InputError(ValueError):
    """Invalid input. The message names the cause and the fix, and is shown to the user as it is.

    Examples
    --------
    >>> issubclass(InputError, ValueError)
    True
    """


class StackError(InputError):
    """The image is a stack or a volume. The docks then offer to use the current slice."""


class NoOverlapError(InputError):
    """A file of samples or regions has nothing that overlaps the image."""
