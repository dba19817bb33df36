"""IPython's shell, made to collect what a cell displays instead of printing it."""

import base64
import io
import json
import os
import signal
import sys
import traceback
import webbrowser
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import IPython
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ...protocol.layout import MAX_DISPLAY

_MAX_OUTPUTS = 100
_MAX_ERROR_TEXT = 20_000


class _Collector:
    """Holds what the running cell has displayed, within limits on its size and number."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.outputs: list[dict[str, object]] = []
        self.dropped = 0
        self._room = MAX_DISPLAY // 2  # JSON makes text longer.

    def start_again_if_full(self) -> None:
        """Drop all outputs if no more fit, as the last frame of an animation matters most."""
        if len(self.outputs) >= _MAX_OUTPUTS:
            dropped = self.dropped + len(self.outputs)
            self.clear()
            self.dropped = dropped

    def add(self, bundle: dict[str, Any], is_result: bool) -> None:
        """Keep one output, given by MIME type. `is_result` marks the cell's last value."""
        data = {}
        for kind, value in bundle.items():
            if isinstance(value, bytes):
                value = base64.b64encode(value).decode()
            elif not isinstance(value, str):  # Such as a plotly figure.
                value = json.dumps(value, default=str, skipkeys=True)
            kept = _cut_middle(value, 1 << 20) if kind == "text/plain" else value
            data[str(kind)] = _encodable(kept)
        size = sum(len(v) if v.isascii() else len(json.dumps(v)) for v in data.values())
        if size > self._room or (len(self.outputs) >= _MAX_OUTPUTS and not is_result):
            self.dropped += 1
        elif data:
            self._room -= size
            self.outputs.append({"data": data, "is_result": is_result})


_collector = _Collector()


def _encodable(text: str) -> str:
    """Replace the characters that UTF-8 cannot hold, which are lone surrogates."""
    return text.encode(errors="replace").decode()


def _cut_middle(text: str, most: int) -> str:
    """Return the text with its middle cut out, if it has more than `most` characters."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[... {len(text) - most} characters cut ...]\n{text[-most // 2 :]}"


class _LastValueHook(DisplayHook):
    """Collects the value of a cell's last expression."""

    def write_output_prompt(self) -> None:
        """Print no `Out[n]:` before the value."""

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        _collector.add(format_dict, is_result=True)

    def finish_displayhook(self) -> None:
        """Print no separator after the value."""


class _Publisher(DisplayPublisher):
    """Collects what a cell passes to `display`."""

    def publish(self, data: dict[str, Any], *_: Any, **__: Any) -> None:
        _collector.add(data, is_result=False)

    def clear_output(self, wait: bool = False) -> None:
        _collector.start_again_if_full()


class _NoBrowser(webbrowser.BaseBrowser):
    """Says that there is no browser. A library that opens a chart in one would fail in silence."""

    def open(self, url: str, new: int = 0, autoraise: bool = True) -> bool:
        print(f"[The sandbox has no browser in which to open {url[:200]}]", file=sys.stderr)
        return False


def _show_figures() -> None:
    """Collect matplotlib's open figures, if its own `show()` could not.

    `show()` does nothing after `matplotlib.use("Agg")`, which scripts often say.
    """
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and pyplot.get_fignums() and "inline" not in pyplot.get_backend():
        for number in pyplot.get_fignums():
            pyplot.figure(number).savefig(png := io.BytesIO(), format="png")
            _collector.add({"image/png": png.getvalue()}, is_result=False)
        pyplot.close("all")


def _describe(error: BaseException) -> dict[str, str]:
    """Return an error's name, message and traceback, without IPython's own frames."""
    report = traceback.TracebackException.from_exception(error)
    ipython_directory = os.path.dirname(IPython.__file__)
    frames = [frame for frame in report.stack if not frame.filename.startswith(ipython_directory)]
    report.stack = traceback.StackSummary.from_list(frames)
    texts = {"name": type(error).__name__, "message": str(report)}
    texts["traceback"] = "".join(report.format())
    return {key: _encodable(_cut_middle(text, _MAX_ERROR_TEXT)) for key, text in texts.items()}


class Shell(InteractiveShell):
    """The one IPython shell of the kernel. It keeps no history on disk, and prints no errors."""

    def system(self, command: str) -> None:
        """Run `!command` with its output going straight to the cell's, and report a failure."""
        self.system_raw(command)  # type: ignore[no-untyped-call]
        if exit_code := self.user_ns["_exit_code"]:
            print(f"[Exit code {exit_code}.]", file=sys.stderr)

    @classmethod
    def make(cls) -> "Shell":
        """Set up the process for cells, and return the shell."""
        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        webbrowser.register("none", _NoBrowser, _NoBrowser(), preferred=True)
        os.makedirs(directory := "/tmp/.ipython", exist_ok=True)  # Not among the working files.
        return cls.instance(
            config=Config({"HistoryManager": {"enabled": False}}),
            ipython_dir=directory,
            cache_size=0,  # A cache would keep every value that was ever shown in memory.
            colors="nocolor",
            displayhook_class=_LastValueHook,
            display_pub_class=_Publisher,
        )

    def run(self, code: str) -> dict[str, object]:
        """Run a cell, and return its displayed outputs, how many were dropped, and its error."""
        _collector.clear()
        error: BaseException | None
        try:
            between_cells = signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                result = self.run_cell(code, store_history=True)  # type: ignore[no-untyped-call]
                error = result.error_before_exec or result.error_in_exec
                if ".show(" in code:
                    _show_figures()
            finally:
                signal.signal(signal.SIGINT, between_cells)
        except (KeyboardInterrupt, Exception) as raised:
            error = raised
        return {
            "outputs": _collector.outputs,
            "dropped": _collector.dropped,
            "error": error and _describe(error),
        }

    def ask_exit(self) -> None:
        raise SystemExit

    def enable_gui(self, gui: object = None) -> None:
        """Do nothing. matplotlib calls this, and IPython's own version raises."""

    def showtraceback(self, *_: Any, **__: Any) -> None:
        """Print nothing, because the error goes into the cell's result."""

    showsyntaxerror = showindentationerror = showtraceback

    def _tee(self, channel: str) -> AbstractContextManager[None]:  # type: ignore[override]
        """Keep no copy of what cells print, as IPython 9 would."""
        return nullcontext()
