"""The `deluca-lite` command: a thin layer over the library's functions."""

import gc
import io
import os
import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from deluca_lite import __version__
from deluca_lite.cli.compare import compare, sweep
from deluca_lite.cli.evaluate import evaluate
from deluca_lite.cli.listing import list_all
from deluca_lite.cli.ope import ope
from deluca_lite.cli.play import play
from deluca_lite.cli.plot import plot
from deluca_lite.cli.terminal import say
from deluca_lite.cli.train import train
from deluca_lite.core import own_code
from deluca_lite.run import interrupts

__all__ = ["main"]

_EXPLAINED = (
    ArithmeticError,
    ImportError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
_CACHE_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '.*?': "

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (train, compare, sweep, evaluate, plot, play, ope):
    app.command()(_command)
app.command("list")(list_all)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Train, compare and evaluate controllers, from PID to PPO."""
    if version:
        say(f"deluca_lite {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command line. It owns the process, so it alone sets global options."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    interrupts.repeat_lost_ctrl_c()
    interrupts.exit_safely_after_ctrl_c()
    _keep_compilations()
    gc.freeze()  # or every collection would visit all that the imports made
    try:
        app(prog_name="deluca-lite")
    except _EXPLAINED as error:
        if os.environ.get("DELUCA_LITE_TRACEBACK") or _is_in_users_file(error):
            raise
        say(f"Error: {error}", error=True)
        sys.exit(1)
    finally:
        gc.freeze()  # collecting at exit takes half a second


def _keep_compilations() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            (folder := root / "deluca_lite").mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError, RuntimeError:  # no home, or one that is read-only
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _is_in_users_file(error: BaseException) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(own_code.is_own(frame.f_globals) for frame in frames)


def _show_warning(message: Any, *details: Any, **more: Any) -> None:
    plain = re.sub(r"\x1b\[\d*m", "", str(message))  # Gymnasium colours its warnings
    if trouble := re.match(_CACHE_TROUBLE, plain):  # JAX would warn for every program
        warnings.filterwarnings("ignore", _CACHE_TROUBLE)
        plain = (
            f"The compilation cache in {jax.config.values['jax_compilation_cache_dir']} failed "
            f"({plain[trouble.end() :]}). The results are the same, but take longer. Delete that "
            "folder, or name another in JAX_COMPILATION_CACHE_DIR."
        )
    say(f"Warning: {plain}", error=True)
