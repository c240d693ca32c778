"""Runs the gateway on hypercorn's trio worker, in one process or several that share a socket."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from multiprocessing.connection import wait

import trio
from hypercorn.config import Config
from hypercorn.trio import serve

from pipeline.gateway.app import Gateway, open_gateway
from pipeline.gateway.metrics import SHARED_FOLDER
from pipeline.gateway.settings import Settings

_log = logging.getLogger("unbraid.server")

_BACKLOG = 4096
_IDLE = 75.0  # seconds that a client's connection is kept: longer than balancers keep theirs, so that they close first
_LAST_WORDS = 2.0  # seconds for the errors that end a drain to be sent
# Seconds for which a thread that does heavy work may keep the interpreter. The streams need it back after each system
# call, so with Python's 5 ms their waits add up.
_THREAD_TURN = 0.0002
_YOUNG_OBJECTS = 20_000  # before a collection: more than the events that are in flight at once make
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def listen(port: int, settings: Settings) -> socket.socket:
    """Raises OSError."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.create_server((settings.host, port), family=family, backlog=_BACKLOG)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # drops a client that has stopped reading, which would hold its upstream
        milliseconds = int(min(max(settings.stall_timeout, 60) * 1000, 2**31 - 1))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def run_workers(settings: Settings, listener: socket.socket, workers: int) -> int:
    """Serve until SIGTERM or SIGINT, then drain. Returns the exit status."""
    _allow_many_sockets()
    if workers == 1:
        _work(settings, listener)
        return 0
    with tempfile.TemporaryDirectory(prefix="unbraid-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        context = multiprocessing.get_context("spawn")
        processes = [context.Process(target=_work, args=(settings, listener)) for _ in range(workers)]
        for process in processes:
            process.start()
        listener.close()

        def stop(*_: object) -> None:
            for process in processes:
                process.terminate()

        for number in _SIGNALS:
            signal.signal(number, stop)
        wait([process.sentinel for process in processes])
        stop()  # if one died, so that whatever restarts the gateway restarts all of it
        for process in processes:
            process.join()
        failed = [each.exitcode for each in processes if each.exitcode not in (0, -signal.SIGTERM)]
        if failed:
            _log.error("a worker ended with status %s, so the gateway has stopped", failed[0])
        return int(bool(failed))


def _allow_many_sockets() -> None:
    """Each stream takes two, and the usual soft limit is 1,024 files."""
    try:
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard > 0 else max(soft, 10240), hard))
    except (ImportError, ValueError, OSError):
        pass


def _work(settings: Settings, listener: socket.socket) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    sys.setswitchinterval(_THREAD_TURN)
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.freeze()  # or each full collection would hold up every stream while it went through the imported modules
    trio.run(_serve, settings, listener)


async def _serve(settings: Settings, listener: socket.socket) -> None:
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.backlog = _BACKLOG
    config.errorlog = _log
    config.include_server_header = False
    config.keep_alive_timeout = _IDLE
    config.graceful_timeout = settings.drain_timeout + _LAST_WORDS
    stopping = trio.Event()
    with trio.open_signal_receiver(*_SIGNALS) as signals:
        async with open_gateway(settings) as gateway, trio.open_nursery() as nursery:

            async def on_signal() -> None:
                await anext(signals)
                stopping.set()

            nursery.start_soon(on_signal)
            nursery.start_soon(_drain, gateway, stopping, settings.drain_timeout)
            if (parent := multiprocessing.parent_process()) is not None:
                nursery.start_soon(_on_orphaned, parent.sentinel, stopping)
            await serve(gateway, config, shutdown_trigger=stopping.wait, mode="asgi")  # type: ignore[arg-type]
            nursery.cancel_scope.cancel()


async def _on_orphaned(parent: int, stopping: trio.Event) -> None:
    await trio.to_thread.run_sync(wait, [parent], abandon_on_cancel=True)
    stopping.set()


async def _drain(gateway: Gateway, stopping: trio.Event, seconds: float) -> None:
    await stopping.wait()
    # hypercorn cannot cancel a write to a client that has stopped reading.
    last_resort = threading.Timer(min(seconds + 2 * _LAST_WORDS, threading.TIMEOUT_MAX), os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
    await trio.sleep(seconds)
    gateway.interrupt()
