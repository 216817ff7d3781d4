"""Makes each restored copy of a Python server seed `random` anew.

Germline changes the last byte of `_MARK` in the checkpoint. A generator that was seeded by the system is then seeded
again before its next number. One that the server seeded itself stays as deterministic as it was.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import random
import sys
import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MARK = bytearray(b"germline-renews-randomness:0")
_INTACT = _MARK[-1]
# Shows Germline that this process has the hook.
_HELD = os.open(__file__, os.O_RDONLY)

_unseeded: weakref.WeakValueDictionary[int, random.Random] = weakref.WeakValueDictionary()
_seed, _setstate = random.Random.seed, random.Random.setstate
_random, _getrandbits = random.Random.random, random.Random.getrandbits


def _renew() -> None:
    for reference in _unseeded.valuerefs():
        generator = reference()
        if generator is not None:
            _seed(generator)
    _MARK[-1] = _INTACT


def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    _seed(self, a, version)
    if a is None:
        _unseeded[id(self)] = self
    else:
        _unseeded.pop(id(self), None)


def setstate(self: random.Random, state: tuple[Any, ...]) -> None:
    if _MARK[-1] != _INTACT:
        _renew()
    _setstate(self, state)
    # Libraries save and restore the shared generator, which must still be renewed. Any other is now a replica.
    if self is not vars(random)["_inst"]:
        _unseeded.pop(id(self), None)


def next_float(self: random.Random) -> float:
    if _MARK[-1] != _INTACT:
        _renew()
    return _random(self)


def getrandbits(self: random.Random, k: int) -> int:
    if _MARK[-1] != _INTACT:
        _renew()
    return _getrandbits(self, k)


def _install() -> None:
    shared = vars(random)["_inst"]
    for name, method in [("seed", seed), ("setstate", setstate), ("random", next_float), ("getrandbits", getrandbits)]:
        method.__name__ = name
        setattr(random.Random, name, method)
        setattr(random, name, getattr(shared, name))
    shared.seed()


def _run_the_images_own() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_install()
_run_the_images_own()
