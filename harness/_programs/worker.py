"""The process that holds V8. It runs as a script, and imports nothing from the harness.

It reads the limits, then one request a line, and answers each with one line of JSON:

    {"id": 1, "close": [ids], "steps": [the program, a batch's outputs, ...], "fresh": true}

The answer is the last step's: `calls`, `result`, `error`, `halt`, or `unknown` for a program that is not here.
V8 cannot always be interrupted, so a program that passes its time or memory limit is stopped by ending the process.
"""

import asyncio
import json
import os
import secrets
import signal
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from threading import Thread
from typing import Any, cast

import psutil
from py_mini_racer import _mini_racer, mini_racer

SPARES = 4
MAX_PAUSED = 256  # Each holds a thread. One that is dropped is rebuilt from its history when it is next needed.
POLL_SECONDS = 0.005
# Passing data in is not charged to the program: this much time a step, and this many copies of the data.
STEP_SECONDS = 0.002
COPIES = 10

_process = psutil.Process()


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class Sandbox:
    """A fresh V8 isolate, for one program."""

    def __init__(self, loop: asyncio.AbstractEventLoop, setup: str, limits: dict[str, float]) -> None:
        self._loop = loop
        self._stack = ExitStack()
        self._v8 = self._stack.enter_context(mini_racer(loop))
        # A global constant cannot be listed, so a program could reach this one only by guessing its name.
        self._controls = f"_{secrets.token_hex(16)}"
        self._alarm = cast(memoryview, self._v8.eval(f"const {self._controls} = {setup}; {self._controls}.alarm"))
        self._method = "start"
        self._seconds_left = limits["seconds"]
        self._bytes_left = limits["bytes"]

    def step(self, data: str) -> str:
        """Run until the program blocks or ends, while this thread watches what it uses."""
        deadline = time.process_time() + self._seconds_left + STEP_SECONDS
        ceiling = _process.memory_info().rss + self._bytes_left + COPIES * len(data)
        running = asyncio.run_coroutine_threadsafe(self._run(data), self._loop)
        while True:
            done = wait([running], POLL_SECONDS).done
            self._seconds_left = deadline - time.process_time()
            self._bytes_left = ceiling - _process.memory_info().rss
            if self._bytes_left < 0 or self._seconds_left < 0:
                reason = self._halted() or ("memory" if self._bytes_left < 0 else "time")
                _say(json.dumps({"halt": reason, "runaway": True}))
                os._exit(0)
            if done:
                return json.dumps({"halt": reason}) if (reason := self._halted()) else running.result()

    async def _run(self, data: str) -> str:
        method, self._method = self._method, "resume"
        self._v8.eval(f"{self._controls}.{method}({json.dumps(data)})")
        # V8 drains its microtasks between one script and the next.
        return str(self._v8.eval(f"{self._controls}.report()"))

    def _halted(self) -> str:
        return bytes(self._alarm).decode("utf-16", "replace").rstrip("\0")

    def close(self) -> None:
        self._stack.close()


class Worker:
    """The paused programs. Sandboxes are made and freed in the background, since that costs more than most programs."""

    def __init__(self, limits: dict[str, float]) -> None:
        loop = asyncio.new_event_loop()
        Thread(target=loop.run_forever, daemon=True).start()
        setup = f"{_source('runtime.js')}({json.dumps(limits)}, {_source('repeatable.js')})"
        self._make = lambda: Sandbox(loop, setup, limits)
        self._background = ThreadPoolExecutor(1)
        self._spares = deque(self._background.submit(self._make) for _ in range(SPARES))
        self._spares[0].result()
        self._paused: dict[int, Sandbox] = {}

    def serve(self, request: dict[str, Any]) -> None:
        for key in request["close"]:
            self._free(self._paused.pop(key, None))
        sandbox = self._spares.popleft().result() if request["fresh"] else self._paused.pop(request["id"], None)
        if sandbox is None:
            return _say('{"unknown":true}')
        for data in request["steps"]:
            answer = sandbox.step(data)
            if not (paused := answer.startswith('{"calls":[[')):
                break
        _say(answer)
        if paused:
            self._paused[request["id"]] = sandbox
        else:
            self._free(sandbox)
        if len(self._paused) > MAX_PAUSED:
            self._free(self._paused.pop(next(iter(self._paused))))
        if request["fresh"]:
            self._spares.append(self._background.submit(self._make))

    def _free(self, sandbox: Sandbox | None) -> None:
        if sandbox:
            self._background.submit(sandbox.close)


def _say(answer: str) -> None:
    sys.stdout.buffer.write(answer.encode() + b"\n")
    sys.stdout.buffer.flush()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # V8 aborts on some allocations.
    vars(_mini_racer)["INSTALL_SET_TIMEOUT"] = "0"  # Once installed, its globals cannot be deleted.
    worker = Worker(json.loads(sys.stdin.buffer.readline()))
    _say('{"ready":true}')
    for line in sys.stdin.buffer:  # This ends when the parent does, however it dies.
        worker.serve(json.loads(line))


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)  # A normal exit would wait for V8's threads.
