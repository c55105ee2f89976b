"""Ends a command promptly on SIGINT, SIGTERM or SIGHUP, and leaves no temporary file."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from mlp_accel.utils.files import STDERR, remove_temporary_paths

UNWIND_SECONDS = 0.5
SHOW_CURSOR = b"\x1b[?25h"
TERMINATING_SIGNALS = [
    each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")
]

received_signals: list[int] = []


def get_interrupt_status() -> int:
    """The shell's convention: 128 plus the number of the signal."""
    return 128 + (received_signals[0] if received_signals else signal.SIGINT)


def install_signal_handlers() -> None:
    """Python runs a handler only between native calls, so a watchdog thread ends a long one."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
    # A signal that the parent ignores, as `nohup` does, stays ignored.
    handled = [each for each in TERMINATING_SIGNALS if signal.getsignal(each) is not signal.SIG_IGN]
    for number in handled:
        signal.signal(number, _raise_interrupt)

    def run_watchdog() -> None:
        with sender:
            while (number := receiver.recv(1)[0]) not in handled:
                pass
            time.sleep(UNWIND_SECONDS)
            remove_temporary_paths()
            with suppress(OSError):
                os.write(STDERR, SHOW_CURSOR * os.isatty(STDERR) + b"\nStopped.\n")
            os._exit(128 + number)

    threading.Thread(target=run_watchdog, daemon=True).start()


def _raise_interrupt(number: int, _: object) -> None:
    received_signals.append(number)
    sys.unraisablehook = lambda _: None  # LLVM's callbacks would print the exception
    raise KeyboardInterrupt
