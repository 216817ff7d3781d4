"""Renews the generators of `random` and `_random`.

The cloner changes the last byte of `_MARK` in the checkpoint. A generator that was seeded by the system or the clock
sees that, and reseeds itself before its next number. A generator with a constant seed stays deterministic.
"""

from __future__ import annotations

import _random
import os
import random
import sys
import weakref

import _germline_draws as draws

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MARK = bytearray(b"germline-renews-randomness:0")
_INTACT = _MARK[-1]

# A smaller seed is taken to be a constant, wherever it comes from.
_MAX_CONSTANT = 256

_Core = _random.Random
_unseeded: weakref.WeakValueDictionary[int, _random.Random] = weakref.WeakValueDictionary()
# Generators whose seed may or may not be a constant, by the module that seeded them.
_doubtful: weakref.WeakValueDictionary[tuple[int, str], _random.Random] = weakref.WeakValueDictionary()
_seed, _setstate = random.Random.seed, random.Random.setstate
_next_float, _getrandbits = _Core.random, _Core.getrandbits


def _renew() -> None:
    for reference in _unseeded.valuerefs():
        generator = reference()
        if isinstance(generator, random.Random):
            _seed(generator)
        elif generator is not None:
            _Core.seed(generator)
    _MARK[-1] = _INTACT


def _classify(generator: _random.Random, value: object) -> None:
    _unseeded.pop(id(generator), None)
    if value is None or (draws.noting and draws.is_fresh(value)):
        _unseeded[id(generator)] = generator
    elif draws.noting and not (isinstance(value, int) and 0 <= value < _MAX_CONSTANT):
        frame = sys._getframe(1)
        while frame.f_back is not None and frame.f_globals.get("__name__") in ("random", __name__):
            frame = frame.f_back
        if value not in frame.f_code.co_consts and str(value) not in os.environ.values():
            _doubtful[id(generator), str(frame.f_globals.get("__name__"))] = generator


def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    _seed(self, a, version)
    _classify(self, a)


def setstate(self: random.Random, state: tuple[Any, ...]) -> None:
    if _MARK[-1] != _INTACT:
        _renew()
    _setstate(self, state)
    # Libraries save and restore the shared generator, which must still be renewed. Any other is now a replica.
    if self is not vars(random)["_inst"]:
        _unseeded.pop(id(self), None)


def next_float(self: _random.Random) -> float:
    if _MARK[-1] != _INTACT:
        _renew()
    return _next_float(self)


def getrandbits(self: _random.Random, k: int) -> int:
    if _MARK[-1] != _INTACT:
        _renew()
    bits = _getrandbits(self, k)
    if draws.noting and k >= 30 and id(self) in _unseeded:
        draws.note(bits, (k + 7) // 8)
    return bits


class Random(_Core):
    """Stands in for `_random.Random`, whose methods cannot be replaced."""

    random = next_float
    getrandbits = getrandbits

    def __init__(self, value: Any = None, /) -> None:
        Random.seed(self, value)

    def seed(self, value: Any = None, /) -> None:
        _Core.seed(self, value)
        _classify(self, value)


def survey() -> str:
    for _, module in list(_doubtful):
        return f"has a random.Random that the module {module} seeded with a value that may or may not be a constant"
    return ""


def install() -> None:
    shared = vars(random)["_inst"]
    for name, method in [("seed", seed), ("setstate", setstate), ("random", next_float), ("getrandbits", getrandbits)]:
        method.__name__ = name
        setattr(random.Random, name, method)
        setattr(random, name, getattr(shared, name))
    shared.seed()
    vars(_random)["Random"] = Random
