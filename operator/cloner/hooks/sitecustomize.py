"""Gives each restored or forked copy of a Python server its own random numbers.

The cloner writes a request into `_MAILBOX` and sends a signal. Before the checkpoint, it asks what cannot be renewed.
In each new copy, it asks for the renewal, if one is needed. In a trial of warm-up calls, it asks the hook to note draws
afresh, and afterwards asks again what cannot be renewed. Before forks are made, it asks for a garbage collection.
The cloner's side is in `src/random/hook.rs`.
"""

from __future__ import annotations

import _thread
import gc
import importlib.machinery
import importlib.util
import os
import signal
import sys

import _germline_draws as draws
import _germline_libraries as libraries
import _germline_random as stdlib

_SIGSTKFLT = 16
_STATE = 24
_MAX_REASON = 400
# Written in pieces, so that only this buffer has the whole text.
_MAILBOX = bytearray(512)
_MAILBOX[:13] = b"germline-hook"
_MAILBOX[13:_STATE] = b"-mailbox-v1"
_ANSWERING = _thread.allocate_lock()


def _answer(_signal: int, _frame: object) -> None:
    # The signal is repeated until the request is taken, so it may also interrupt this function.
    if _ANSWERING.acquire(blocking=False):
        try:
            _take_request()
        finally:
            _ANSWERING.release()


def _take_request() -> None:
    request = chr(_MAILBOX[_STATE])
    if request not in "?!+<":
        return
    _MAILBOX[_STATE] = ord(".")
    if request == "?":
        try:
            reason = libraries.survey() or stdlib.survey() or draws.survey()
        except Exception as error:  # noqa: BLE001
            reason = f"could not be examined: {error!r}"
        draws.stop()
        text = reason.encode("ascii", "replace")[:_MAX_REASON]
        _MAILBOX[_STATE + 1 : _STATE + 1 + len(text)] = text
    elif request == "<":
        # Otherwise a collection that is nearly due would fall in every call.
        gc.collect()
    elif request == "+":
        libraries.forget()
        draws.start()
    else:
        libraries.renew()
    _MAILBOX[_STATE] = ord("W" if libraries.has_work() else "-")


def _run_the_images_own() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


draws.start()
stdlib.install()
try:
    signal.signal(_SIGSTKFLT, _answer)
except ValueError:
    # A subinterpreter has no signals, and its mailbox must not be taken for the main one's.
    _MAILBOX[0] = 0
_run_the_images_own()
