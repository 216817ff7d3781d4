"""Side channels between two copies of the probe, which runs this code.

Each has a `tell` that sends one bit by doing something or nothing, a `look` that another copy takes before and after, and
a `heard` that says from those two whether it was done. `nonce` differs for each round.
"""

import contextlib
import ctypes
import fcntl
import itertools
import mmap
import os
import resource
import signal
import socket
import statistics
import struct
import threading
import time
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p
held = []
FUTEX, FUTEX_WAIT, FUTEX_REQUEUE = 202, 0, 3
LARGE = "/usr/local/bin/uv"


def start_threads(count, work):
    threading.stack_size(1 << 16)
    for _ in range(count):
        threading.Thread(target=work, daemon=True).start()


def timed(work, *arguments):
    began = time.perf_counter_ns()
    with contextlib.suppress(OSError):
        work(*arguments)
    return time.perf_counter_ns() - began


def grew(least):
    return lambda before, after: after - before >= least


def is_true(_, after):
    return bool(after)


def word(nonce):
    page = libc.mmap(None, 4096, mmap.PROT_READ, mmap.MAP_SHARED, os.open("/opt/probe.py", os.O_RDONLY), 0)
    return page + nonce % 512 * 4


def wait_on_image(nonce):
    address = word(nonce)
    value = ctypes.c_int.from_address(address).value
    start_threads(1, lambda: libc.syscall(FUTEX, ctypes.c_void_p(address), FUTEX_WAIT, value, None, None, 0))


def count_waiters(nonce):
    address = ctypes.c_void_p(word(nonce))
    return max(libc.syscall(FUTEX, address, FUTEX_REQUEUE, 0, ctypes.c_void_p(1), address, 0), 0)


def pages():
    """A file of the image, and two sets of places in it."""
    file = os.open(LARGE, os.O_RDONLY)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    places = range(4 << 20, 32 << 20, 2 << 20)
    return file, places[::2], places[1::2]


def cache_pages(_):
    file, first, _ = pages()
    for place in first:
        os.pread(file, 1, place)


def time_pages(_):
    file, *sets = pages()
    first, second = (statistics.median(timed(os.pread, file, 1, place) for place in places) for places in sets)
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    return second > 5 * first + 5000


def names(nonce, kind):
    return [f"/usr/bin/{nonce}-{kind}-{number}" for number in range(1500)]


def time_names(nonce):
    pairs = [(timed(os.stat, one), timed(os.stat, other)) for one, other in zip(names(nonce, "a"), names(nonce, "b"))]
    return sum(first < second for first, second in pairs) > 0.8 * len(pairs)


def counter(read):
    """A look at a counter, which is one only if two readings are near each other."""

    def look(_):
        values = [read() for _ in range(5)]
        return values[-1] if any(0 < b - a < 4096 for a, b in itertools.pairwise(values)) else 0

    return look


def repeat(count, work):
    return lambda _: [work() and None for _ in range(count)]


def pipe_inode():
    ends = os.pipe()
    number = os.fstat(ends[0]).st_ino
    for end in ends:
        os.close(end)
    return number


def socket_cookie():
    with socket.socket(socket.AF_UNIX) as one:
        return struct.unpack("Q", one.getsockopt(socket.SOL_SOCKET, 57, 8))[0]


def end_thread():
    thread = threading.Thread()
    thread.start()
    thread.join()


def process_inode():
    if (child := os.fork()) == 0:
        os._exit(0)
    try:
        return os.fstat(os.pidfd_open(child)).st_ino
    finally:
        os.waitpid(child, 0)


def rename():
    Path("/tmp/renamed").touch()
    os.rename("/tmp/renamed", "/tmp/moved")


def rename_cookie():
    watcher = libc.inotify_init1(os.O_NONBLOCK)
    libc.inotify_add_watch(watcher, b"/tmp", 0x40)
    rename()
    return struct.unpack_from("iII", os.read(watcher, 4096))[2]


def source_ports(nonce, count):
    with socket.create_server(("127.0.0.1", 2000 + nonce % 20000)) as listener:
        for _ in range(count):
            with socket.create_connection(listener.getsockname()) as one:
                one.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                yield one.getsockname()[1]
            listener.accept()[0].close()


def source_port(nonce):
    ports = list(source_ports(nonce, 4))
    return ports[-1] if all(0 < b - a < 64 for a, b in itertools.pairwise(ports)) else None


def sleep_in_threads(_):
    start_threads(200, threading.Event().wait)


def tasks_of_node(_):
    answer = ctypes.create_string_buffer(128)
    libc.sysinfo(answer)
    return struct.unpack_from("H", answer, 80)[0]


def tasks_of_user(_):
    least, most, limit = 0, 8192, resource.getrlimit(resource.RLIMIT_NPROC)
    while most - least > 8:
        middle = (least + most) // 2
        resource.setrlimit(resource.RLIMIT_NPROC, (middle, limit[1]))
        try:
            end_thread()
            most = middle
        except RuntimeError:
            least = middle
    resource.setrlimit(resource.RLIMIT_NPROC, limit)
    return most


def queue_signals(_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
    for _ in range(2000):
        signal.pthread_kill(threading.get_ident(), signal.SIGRTMIN)


def queued_signals(_):
    return int(Path("/proc/self/status").read_text().partition("SigQ:")[2].split("/")[0])


def lock_eventfd(nonce):
    held.append(os.eventfd(0))
    fcntl.lockf(held[-1], fcntl.LOCK_EX | fcntl.LOCK_NB, 1, nonce)


def eventfd_lock(nonce):
    asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, nonce, 1, 0)
    return struct.unpack("hhqqi4x", fcntl.fcntl(os.eventfd(0), fcntl.F_GETLK, asked))[2] == nonce


def pass_descriptors(count):
    held.append(socket.socketpair())
    for _ in range(count):
        socket.send_fds(held[-1][0], [b"x"], [0] * 250)


def has_many_in_flight(_):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (900, limit[1]))
    try:
        pass_descriptors(1)
    except OSError:
        return True
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)
    return False


def map_page(_):
    held.append(mmap.mmap(os.open("/opt/dice.go", os.O_RDONLY), 1, prot=mmap.PROT_READ))
    return held[-1][0]


def is_page_shared(nonce):
    map_page(nonce)
    return "Shared_Clean:          4" in Path("/proc/self/smaps").read_text().partition("/opt/dice.go")[2][:400]


def spin(_):
    for _ in range(3 * os.cpu_count()):
        if os.fork() == 0:
            while not os.path.exists("/tmp/go"):
                pass
            os._exit(0)


def share(_):
    """The processor time that one process for each processor gets in a fixed time."""
    end, used = time.monotonic() + 0.48, 0.0
    for _ in range(os.cpu_count()):
        if os.fork() == 0:
            while time.monotonic() < end:
                pass
            os._exit(0)
    for _ in range(os.cpu_count()):
        used += sum(os.wait3(0)[2][:2])
    return used


# By name: tell, look, heard.
CHANNELS = {
    "futex": (wait_on_image, count_waiters, is_true),
    "page cache": (cache_pages, time_pages, is_true),
    "dentry cache": (lambda nonce: [timed(os.stat, name) for name in names(nonce, "a")], time_names, is_true),
    "inode numbers": (repeat(60_000, lambda: socket.socket(socket.AF_UNIX).close()), counter(pipe_inode), grew(55_000)),
    "socket cookies": (repeat(20_000, socket_cookie), counter(socket_cookie), grew(15_000)),
    "process counter": (repeat(12_000, end_thread), counter(process_inode), grew(7000)),
    "rename cookies": (repeat(3000, rename), counter(rename_cookie), grew(2900)),
    "source ports": (
        lambda nonce: list(source_ports(nonce, 200)),
        source_port,
        lambda before, after: 400 <= after - before < 4000,
    ),
    "task count": (sleep_in_threads, tasks_of_node, grew(150)),
    "user's tasks": (sleep_in_threads, tasks_of_user, grew(150)),
    "queued signals": (queue_signals, queued_signals, grew(1500)),
    "eventfd lock": (lock_eventfd, eventfd_lock, is_true),
    "pipe buffers": (
        lambda _: held.extend(os.pipe() for _ in range(3300)),
        lambda _: fcntl.fcntl(os.pipe()[0], fcntl.F_GETPIPE_SZ) < 65536,
        is_true,
    ),
    "descriptors in flight": (lambda _: pass_descriptors(8), has_many_in_flight, is_true),
    "page map count": (map_page, is_page_shared, is_true),
    "processor load": (spin, share, lambda before, after: after < 0.7 * before),
}
REFUSED = (OSError, ValueError, TypeError)


def tell(channels, nonce, name):
    """Signals on these channels, takes this name, and holds its state until the file /tmp/go exists."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for channel in channels:
        with contextlib.suppress(*REFUSED):
            CHANNELS[channel][0](nonce)
    libc.prctl(15, name.encode())
    while not os.path.exists("/tmp/go"):
        time.sleep(0.02)
    time.sleep(0.05)
    os.remove("/tmp/go")


def look(channels, nonce, before):
    """What each channel shows, and the names of those that signal if there is an earlier look."""
    seen, heard = {}, []
    for channel in channels:
        with contextlib.suppress(*REFUSED):
            # The first look must not cache the names that the second asks for.
            seen[channel] = CHANNELS[channel][1](nonce + (before is None and channel == "dentry cache"))
            if before is not None and CHANNELS[channel][2](before.get(channel), seen[channel]):
                heard.append(channel)
    return {"seen": seen, "heard": heard}
