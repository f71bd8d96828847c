"""The `fewlabel` program: its process, and how it ends."""

import atexit
import gc
import os
import sys
from functools import partial

from fewlabel.cli.commands import app
from fewlabel.core.errors import UserError
from fewlabel.core.progress import printable

INTERRUPTED = 130  # the status that typer turns Ctrl-C into


def main() -> None:
    # Torch's idle threads spin for long by default, which on a busy machine starves the ones with work.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    atexit.register(_leave_quickly)
    try:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and "LOCAL_RANK" in os.environ:
            from fewlabel.train.team import as_launched

            as_launched(partial(app, prog_name="fewlabel"))
        else:
            app(prog_name="fewlabel")
    except (UserError, OSError) as error:
        print(f"Error: {printable(_explained(error))}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as end:
        if end.code == INTERRUPTED:
            print("Stopped. Repeat the command to go on.", file=sys.stderr)
        raise


def _leave_quickly() -> None:
    """The last searches for garbage would take longer than a prediction."""
    if "triton" not in sys.modules:  # training loads it, and it prints every object of its own that is left
        gc.freeze()


def _explained(error: Exception) -> str:
    from fewlabel.core.files import FULL

    if isinstance(error, OSError) and error.errno in FULL:
        return f"There is no room to write {error.filename or 'a file'}. Free some, and repeat the command to go on."
    return str(error)
