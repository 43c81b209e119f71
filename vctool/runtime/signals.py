"""Clean termination on SIGINT, SIGTERM and SIGHUP."""

import signal
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager

SIGNAL_EXIT_STATUS_BASE = 128  # plus the signal's number, as shells report it
TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGTERM", "SIGHUP")]
STOP_SIGNALS = [signal.SIGINT, *TERMINATION_SIGNALS]


def register_termination_handler(exit_function: Callable[[int], object]) -> None:
    """Call `exit_function` with the exit status on termination. An ignored signal, as under nohup, stays ignored."""
    for signal_number in TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(
                signal_number, lambda signal_number, _: exit_function(SIGNAL_EXIT_STATUS_BASE + signal_number)
            )


@contextmanager
def defer_signals() -> Generator[None]:
    """Delay signal handlers until the block ends, as a C library's callback would discard their exceptions."""
    is_main_thread = threading.current_thread() is threading.main_thread()  # handlers run nowhere else
    handlers = {
        signal_number: handler
        for signal_number in STOP_SIGNALS
        if is_main_thread and callable(handler := signal.getsignal(signal_number))
    }
    pending_signals: list[int] = []
    try:
        for signal_number in handlers:
            signal.signal(signal_number, lambda signal_number, _: pending_signals.append(signal_number))
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        for pending_signal in pending_signals:
            handlers[signal.Signals(pending_signal)](pending_signal, None)


@contextmanager
def use_default_signal_actions() -> Generator[None]:
    """Let a stop signal kill the process at once, even in a blocking C call. For the command line only."""
    handlers = {
        signal_number: handler for signal_number in STOP_SIGNALS if callable(handler := signal.getsignal(signal_number))
    }
    try:
        for signal_number in handlers:
            signal.signal(signal_number, signal.SIG_DFL)
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
