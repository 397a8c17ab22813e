"""The command line: parse, call one library function, print."""

import atexit
import gc
import io
import os
import sys

from psychexp.cli import analysis, exchange, lab, stimuli  # noqa: F401 (they add their commands)
from psychexp.cli.app import app
from psychexp.errors import UserError, describe_os_error
from psychexp.memory import tune_allocator

GC_THRESHOLD = 50_000  # allocations between two collections


def main() -> None:
    """Run the command in `sys.argv`, and exit with a message if it raises a user's error."""
    # The work is spread over jobs, and idle BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting cycles during imports and at exit costs a third of a short command.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    tune_allocator()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a Windows code page has no d′
    try:
        # On Windows, a pattern such as .* would be taken for file names.
        app(prog_name="psychexp", windows_expand_args=False)
    except UserError as error:
        sys.exit(f"{error.heading}{error}")
    except OSError as error:
        sys.exit(f"Error: {describe_os_error(error)}")
