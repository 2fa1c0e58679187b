"""The `mrfseg` command, with one module per subcommand.

A subcommand's module defines `SUMMARY`, `add_arguments(parser)` and `run_command(options)`. It
imports slow modules lazily, so that --help is fast.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from napari_mrfseg.errors import InputError

COMMANDS = (
    "demo",
    "learn",
    "segment",
    "assess",
    "similarity",
)
EXIT_INVALID_INPUT = 1
EXIT_INTERRUPTED = 130  # 128 + SIGINT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `mrfseg` with `arguments`, by default those of the process, and return its exit code."""
    options = _create_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print_error(f"warning: {message}")
            options.command(options)
    except InputError as error:
        print_error(str(error))
        return EXIT_INVALID_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return 0


def print_error(message: str) -> None:
    """Print `message` as one line on standard error."""
    print(f"mrfseg: {' '.join(message.splitlines())}", file=sys.stderr)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mrfseg", description="Map land cover on airphotos from a few painted strokes."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        subparser = subparsers.add_parser(name, help=module.SUMMARY, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(command=module.run_command)
    return parser
