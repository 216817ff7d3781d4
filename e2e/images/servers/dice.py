"""Draws from Python's generators and from real libraries. The probe imports it as it starts."""

import _random
import ctypes
import os
import random
import secrets
import sqlite3
import ssl
import sys
import tempfile
import time
import uuid

# NumPy is there for redis-mcp-server.
sys.path.append("/opt/redis")

import bson
import numpy as np
import uuid_utils
from cryptography.hazmat.primitives.asymmetric import ec

libc = ctypes.CDLL(None)
libc.srand(int(time.time()))
libc.srand48(int(time.time()))
database = sqlite3.connect(":memory:")
own, core, timed = random.Random(), _random.Random(), random.Random(time.time())
derived = random.Random(os.urandom(16))
modern, legacy = np.random.default_rng(), np.random.RandomState(int(time.time()))
constants = [
    random.Random(7),
    random.Random(123456789),
    _random.Random(7),
    np.random.default_rng(7),
    np.random.RandomState(7),
]


def draw() -> dict[str, object]:
    fresh = {
        "random": random.random(),
        "randrange": random.randrange(2**60),
        "Random()": own.random(),
        "Random(time)": timed.random(),
        "Random(urandom)": derived.random(),
        "_random": core.random(),
        "urandom": os.urandom(16),
        "secrets": secrets.token_hex(),
        "uuid4": uuid.uuid4(),
        "uuid1": uuid.uuid1().bytes[8:],
        "ssl": ssl.RAND_bytes(16),
        "cryptography": ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value,
        "tempfile": tempfile.mktemp(),
        "numpy": np.random.random(),
        "numpy normal": np.random.normal(),
        "numpy default_rng": modern.random(),
        "numpy spawn": modern.spawn(1)[0].random(),
        "numpy RandomState(time)": legacy.random(),
        "ObjectId": bson.ObjectId().binary[4:],
        "sqlite": database.execute("select random()").fetchone(),
        "rand": libc.rand(),
        "lrand48": libc.lrand48(),
        "uuid_utils": uuid_utils.uuid4(),
    }
    return {
        "fresh": {name: str(value) for name, value in fresh.items()},
        "seeded": [generator.random() for generator in constants],
        "now": int(time.time()),
    }


draw()
