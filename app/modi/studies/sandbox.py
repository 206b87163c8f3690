"""Runs Jinja templates in a child process that has limits on memory and time.

Jinja's own sandbox keeps a template from Python's internals, but not from building a huge value. Any
operator, filter or method can do that, even while the template is compiled, so the system sets the limits.
"""

import atexit
import faulthandler
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any, TypeVar

from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from modi.data.questions import QuestionOptions, labelled
from modi.errors import InputError
from modi.tables import as_text

MAX_MEGABYTES = 200
MAX_SECONDS = 2.0
MAX_CHARACTERS = 2_000_000

_Result = TypeVar("_Result")
_START = "import sys; sys.path[:] = sys.argv[1:]; from {} import _serve; _serve()"

_lock = threading.Lock()
_child: subprocess.Popen[bytes] | None = None


def variables(text: str) -> set[str]:
    """The names that a template needs values for. Raises if it is not valid."""
    return _in_child(_variables, text)


def render(text: str, values: Mapping[str, Any]) -> str:
    return _in_child(_render, text, values)


def _in_child(function: Callable[..., _Result], *arguments: Any) -> _Result:
    request = pickle.dumps((MAX_SECONDS, function, arguments))
    with _lock:
        for _ in range(2):  # Earlier templates may have left the memory full.
            result: _Result | InputError | MemoryError = _exchange(request)
            if not isinstance(result, MemoryError):
                break
            _stop()
        else:
            raise InputError(f"builds a value that is too large (the limit is {MAX_MEGABYTES} MB)")
    if isinstance(result, InputError):
        raise result
    return result


def _exchange(request: bytes) -> Any:
    global _child
    if _child is None or _child.poll() is not None:
        _stop()
        command = [sys.executable, "-c", _START.format(__name__), *sys.path]
        _child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    assert _child.stdin and _child.stdout
    try:
        _child.stdin.write(request)
        _child.stdin.flush()
        return pickle.load(_child.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        _stop()
        raise InputError(f"takes over {MAX_SECONDS:g} s for one prompt") from None
    except BaseException:  # After an interrupt, the reply would be taken for the next request's.
        _stop()
        raise


@atexit.register
def _stop() -> None:
    global _child
    if child := _child:
        _child = None
        with suppress(OSError), child:
            child.kill()


def check_length(num_characters: int) -> None:
    if num_characters > MAX_CHARACTERS:
        raise InputError(f"makes a prompt of over {MAX_CHARACTERS:,} characters")


def shown(cell: Any) -> str:
    if isinstance(cell, QuestionOptions):
        return str(cell)
    return "\n".join(map(as_text, cell)) if isinstance(cell, list) else as_text(cell)


# What follows runs in the child.

_jinja = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, finalize=shown)
_jinja.filters["labelled"] = labelled
_jinja.globals["letters"] = ascii_uppercase
_compiled = lru_cache(maxsize=1000)(_jinja.from_string)


def _serve() -> None:
    """Answers requests until the parent closes the pipe."""
    if sys.platform == "linux":
        import resource

        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        with suppress(ValueError):  # A lower limit is in force.
            resource.setrlimit(resource.RLIMIT_DATA, (in_use + MAX_MEGABYTES * 2**20,) * 2)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        max_seconds, function, arguments = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(max_seconds, exit=True)  # It also ends a long call into C.
        try:
            result = function(*arguments)
        except InputError as error:
            result = InputError(error.message)
        except TemplateSyntaxError as error:
            result = InputError(f"is not valid Jinja at line {error.lineno}: {error.message}")
        except (RecursionError, SyntaxError):  # Python compiles at most 20 blocks within each other.
            result = InputError("is nested too deeply")
        except (MemoryError, OverflowError):
            result = MemoryError()
        except Exception as error:  # A template's expressions can raise anything.
            result = InputError(f"cannot be filled: {error!s:.300}")
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _variables(text: str) -> set[str]:
    _compiled(text)
    return meta.find_undeclared_variables(_jinja.parse(text))


def _render(text: str, values: Mapping[str, Any]) -> str:
    pieces, length = [], 0
    for piece in _compiled(text).generate(values):
        pieces.append(piece)
        check_length(length := length + len(piece))
    return "".join(pieces)
