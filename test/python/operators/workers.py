"""Calls a function in forked processes, so that a crash or a hang costs only its own item."""

import multiprocessing
import signal
import traceback
from multiprocessing.connection import wait


class Died:
    """Stands for the result of an item whose process ended, or raised."""

    def __init__(self, cause):
        self.cause = cause


def _serve(function, connection, parents_end, cpu_seconds):
    parents_end.close()  # So that a parent that is killed leaves no worker waiting.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    while True:
        item = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            connection.send(function(item))
        except Exception:
            connection.send(Died(traceback.format_exc()))


def _cause(process, cpu_seconds):
    process.join()
    if process.exitcode == -signal.SIGPROF:
        return f"it ran for more than {cpu_seconds} s"
    if process.exitcode < 0:
        return f"it crashed with {signal.Signals(-process.exitcode).name}"
    return f"it exited with status {process.exitcode}"


def run(function, items, *, jobs, cpu_seconds):
    """Yields (item, result) as they finish."""
    context = multiprocessing.get_context("fork")
    pending, busy, processes = list(reversed(items)), {}, {}

    def start():
        ours, theirs = context.Pipe()
        processes[ours] = context.Process(target=_serve, args=(function, theirs, ours, cpu_seconds))
        processes[ours].start()
        theirs.close()
        return ours

    try:
        while pending or busy:
            while pending and len(busy) < jobs:
                connection = next((x for x in processes if x not in busy), None) or start()
                busy[connection] = pending.pop()
                connection.send(busy[connection])
            for connection in wait(busy):
                try:
                    result = connection.recv()
                except EOFError:
                    result = Died(_cause(processes.pop(connection), cpu_seconds))
                yield busy.pop(connection), result
    finally:
        for process in processes.values():
            process.kill()
            process.join()
