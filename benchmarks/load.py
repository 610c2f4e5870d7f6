"""Drive the reference service over loopback, with arrivals at a fixed rate, beside stock classes.

    python -m benchmarks.load FOLDER [--postgres URL] [--steps STEP...] [--local-embedding]
    python -m benchmarks.load FOLDER --workers N
    python -m benchmarks.load FOLDER --before PATH

`benchmarks.load_server` describes the engines. The lexical server hangs behind a relay that stops
passing bytes. Ours and the stock classes get a process each, one after the other. With `--before`,
idle queries take turns with those of the earlier copy of the package that PATH holds. With
`--workers`, overload is measured on that many processes, each with one thread for its model.
"""

import argparse
import asyncio
import json
import math
import os
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import monotonic
from typing import NamedTuple

import psutil
from sqlalchemy import make_url

from benchmarks.collection import described_collection

KEY, CLIENT_SECONDS, PHASE_SECONDS, SOAK_SECONDS = "dummy", 10, 30, 600
SICK_RATE, SECOND_RATE = 10, 2
UNANSWERED = ("turned away", "failed")
ROOT = Path(__file__).parent.parent


class Outcome(NamedTuple):
    sent: float
    seconds: float
    kind: str  # "whole", "degraded", "turned away" (a 503) or "failed"


class Relay:
    """Passes a server's bytes on while it is `open`."""

    def __init__(self, host: str, port: int) -> None:
        self._server, self.open = (host, port), asyncio.Event()
        self.open.set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(*self._server)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                await self.open.wait()
                writer.write(data)
        writer.close()


class Service:
    share = 1.0  # of the rates under which dependencies hang
    clients = 4  # enough to keep it busy

    def __init__(self, port: int, pid: int, questions: Sequence[str], relay: Relay | None) -> None:
        self._port, self.questions, self.relay = port, cycle(questions), relay
        self.process = psutil.Process(pid)
        self._connections: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def post(self, path: str, body: object = None) -> bytes:
        """Connections are kept, as a proxy keeps them. Bare sockets spare the cores."""
        content = json.dumps(body)
        kept = self._connections.pop() if self._connections else None
        reader, writer = kept or await asyncio.open_connection("127.0.0.1", self._port)
        try:
            writer.write(
                f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
                f"{content}".encode()
            )
            head = await reader.readuntil(b"\r\n\r\n")
            if length := re.search(rb"content-length: (\d+)", head):
                reply = await reader.readexactly(int(length[1]))
            else:
                reply = await reader.readuntil(b"\r\n0\r\n\r\n")
        except BaseException:
            writer.close()
            raise
        if b" 500 " not in head:
            self._connections.append((reader, writer))
        return head + reply

    async def ask(self, engine: str, patience: float = CLIENT_SECONDS, text: str = "") -> Outcome:
        sent, reply = monotonic(), b""
        with suppress(TimeoutError, ConnectionError, EOFError):
            async with asyncio.timeout(patience):
                question = {"question": text or next(self.questions)}
                reply = await self.post(f"/{engine}/query", question)
        kind = "degraded" if b'"degraded": true' in reply else "whole"
        if b'"done": true' not in reply:
            kind = "turned away" if reply.startswith(b"HTTP/1.1 503") else "failed"
        return Outcome(sent, monotonic() - sent, kind)

    async def arrivals(self, engine: str, rate: float, seconds: float) -> list[Outcome]:
        """Each is sent on time, whatever became of those before."""
        start, asked = monotonic(), []
        for number in range(round(rate * seconds)):
            await asyncio.sleep(start + number / rate - monotonic())
            asked.append(asyncio.create_task(self.ask(engine)))
        return await asyncio.gather(*asked)

    async def set_health(self, name: str, *, healthy: bool) -> None:
        if name != "lexical server":
            await self.post(f"/{'heal' if healthy else 'hang'}/{name}")
        elif self.relay:
            self.relay.open.set() if healthy else self.relay.open.clear()

    async def settle(self) -> None:
        """Wait until the server has finished what its clients left behind."""
        self.process.cpu_percent()
        await asyncio.sleep(0.5)
        while self.process.cpu_percent() > 20:
            await asyncio.sleep(0.5)


class Balanced(Service):
    """Several workers, which take the requests in turn, as behind a proxy."""

    def __init__(self, workers: Sequence[Service]) -> None:
        self._workers, self._turns, self.questions = workers, cycle(workers), workers[0].questions
        self.clients = sum(worker.clients for worker in workers)

    async def post(self, path: str, body: object = None) -> bytes:
        return await next(self._turns).post(path, body)

    async def settle(self) -> None:
        await asyncio.gather(*(worker.settle() for worker in self._workers))


def count(outcomes: Sequence[Outcome], *kinds: str) -> int:
    return sum(one.kind in kinds for one in outcomes)


def p95(outcomes: Sequence[Outcome]) -> float:
    return sorted(one.seconds for one in outcomes)[math.ceil(0.95 * len(outcomes)) - 1]


async def capacity(service: Service) -> float:
    """Queries reranked a second with no deadline, for clients who each await their answer."""
    start = monotonic()

    async def client() -> int:
        done = 0
        while monotonic() - start < PHASE_SECONDS / 2:
            done += (await service.ask("patient", patience=60)).kind == "whole"
        return done

    done = await asyncio.gather(*(client() for _ in range(service.clients)))
    return sum(done) / (monotonic() - start)


async def overload(service: Service) -> None:
    """Capacity is measured before and after each load, as a virtual machine's speed drifts."""
    after = await capacity(service)
    for load in (2, 3, 5):
        before = after
        outcomes = await service.arrivals("main", load * before, PHASE_SECONDS)
        await service.settle()
        after = await capacity(service)
        full, whole = (before + after) / 2, [one for one in outcomes if one.kind == "whole"]
        span = max([PHASE_SECONDS, *(one.sent + one.seconds - outcomes[0].sent for one in whole)])
        degraded = [one.seconds for one in outcomes if one.kind == "degraded"]
        print(
            f"  {load}x of {before:.1f} a second: {len(whole) / span / full:.0%} of capacity "
            f"({full:.1f}) reranked; of {len(outcomes)}, {len(degraded)} degraded "
            f"({sum(seconds > 1.2 for seconds in degraded)} after 1.2 s, slowest "
            f"{max(degraded, default=0):.2f} s), {count(outcomes, 'turned away')} turned away, "
            f"{count(outcomes, 'failed')} failed; p95 {p95(outcomes):.2f} s"
        )


async def hangs(service: Service) -> None:
    async def both(seconds: float) -> Sequence[list[Outcome]]:
        sick = service.arrivals("remote", SICK_RATE * service.share, seconds)
        return await asyncio.gather(
            sick, service.arrivals("second", SECOND_RATE * service.share, seconds)
        )

    sick, second = await both(PHASE_SECONDS)
    before = p95(second)
    print(f"  healthy: {count(sick, 'whole')} of {len(sick)} whole; second's p95 {before:.2f} s")
    for name in ("reranker", "embedder", "lexical server")[: 3 if service.relay else 2]:
        await service.set_health(name, healthy=False)
        traffic = asyncio.ensure_future(both(PHASE_SECONDS + 5))
        await asyncio.sleep(PHASE_SECONDS)
        threads, healed = service.process.num_threads(), monotonic()
        await service.set_health(name, healthy=True)
        sick, second = await traffic
        during = [one for one in second if one.sent < healed]
        normal = max([healed, *(one.sent for one in sick if one.kind != "whole")]) - healed
        print(
            f"  the {name} hangs: {count(sick, *UNANSWERED)} of {len(sick)} failed, median "
            f"{median(one.seconds for one in sick):.2f} s; second's p95 "
            f"{p95(during) / before:.2f}x, {count(during, 'whole')} of {len(during)} whole; "
            f"normal after {normal:.2f} s; {threads} threads"
        )
        await service.settle()


async def cancelling(service: Service) -> None:
    """A question is timed on an idle server, and the moment that 100 waiting clients have left."""
    for name, gap in (("arrived at 15 a second", 1 / 15), ("arrived at once", 0)):
        ratios = []
        for text in islice(service.questions, 5):
            idle = median([(await service.ask("patient", 60, text)).seconds for _ in range(3)])
            waiting: list[asyncio.Task[Outcome]] = []
            while len(waiting := [one for one in waiting if not one.done()]) < 100:
                waiting.append(asyncio.create_task(service.ask("patient", 600)))
                await asyncio.sleep(gap)
            await asyncio.sleep(0 if gap else 0.5)
            for one in waiting:
                one.cancel()
            await asyncio.wait(waiting)
            ratios.append(f"{(await service.ask('patient', 600, text)).seconds / idle:.1f}x")
            await service.settle()
        print(f"  after 100 that {name} were cancelled, over an idle query: {', '.join(ratios)}")


async def soak(service: Service) -> None:
    start = monotonic()
    while monotonic() - start < SOAK_SECONDS:
        outcomes = await service.arrivals("main", 15, 10)
        for name in ("reranker", "embedder", "lexical server"):
            await service.set_health(name, healthy=False)
            outcomes += await service.arrivals("remote", SICK_RATE, 10)
            await service.set_health(name, healthy=True)
        await asyncio.gather(*(service.ask("main", patience=0.5) for _ in range(100)))
        outcomes += await service.arrivals("second", SECOND_RATE, 15)
        print(
            f"  {monotonic() - start:3.0f} s: {service.process.num_threads()} threads, "
            f"{service.process.memory_info().rss / 1e6:.0f} MB, {count(outcomes, *UNANSWERED)} of "
            f"{len(outcomes)} failed"
        )


@asynccontextmanager
async def serving(
    arguments: argparse.Namespace, engines: Sequence[str], *, stock: bool = False, home: Path = ROOT
) -> AsyncIterator[Service]:
    flags = ["--stock"] * stock + ["--local-embedding"] * arguments.local_embedding
    relay = None
    if arguments.postgres and not stock:
        url = make_url(arguments.postgres)
        relay = Relay(url.host, url.port or 5432)
        relaying = await asyncio.start_server(relay.serve, "127.0.0.1")
        url = url.set(host="127.0.0.1", port=relaying.sockets[0].getsockname()[1])
        flags += ["--postgres", url.render_as_string(hide_password=False)]
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        given = [os.path.abspath(arguments.collection), str(listener.fileno()), *engines, *flags]
        server = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.load_server", *given],
            pass_fds=[listener.fileno()],
            cwd=home,  # where Python looks first
            env=os.environ | {"PYTHONPATH": str(ROOT)},
        )
        port = listener.getsockname()[1]
    try:
        questions = list(described_collection(arguments.collection).queries.values())
        service = Service(port, server.pid, questions, relay)
        service.share = 0.1 if stock else 1.0  # about as large a part of its capacity
        for engine in [*engines] * 5:
            if (await service.ask(engine, patience=3600)).kind == "failed":
                raise SystemExit("The service does not answer")
        yield service
    finally:
        server.terminate()
        await asyncio.to_thread(server.wait)


async def idle_queries(arguments: argparse.Namespace) -> None:
    engines = ("patient", "unreranked")
    async with (
        serving(arguments, engines) as now,
        serving(arguments, engines, home=arguments.before) as before,
    ):
        for engine in engines:
            seconds: dict[Service, list[float]] = {now: [], before: []}
            for turn, text in enumerate(islice(now.questions, 100)):
                for service in (now, before)[:: 1 if turn % 2 else -1]:
                    seconds[service].append((await service.ask(engine, text=text)).seconds)
            new, old = map(median, seconds.values())
            print(f"{engine}: {new * 1e3:.1f} ms, before {old * 1e3:.1f} ms: {new / old:.2f}x")


async def several_workers(arguments: argparse.Namespace) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    async with AsyncExitStack() as stack:
        starts = (serving(arguments, ("main", "patient")) for _ in range(arguments.workers))
        await overload(Balanced([await stack.enter_async_context(start) for start in starts]))


LOADED = ("main", "patient", "remote", "second")
STEPS = {step.__name__: step for step in (overload, hangs, cancelling, soak)}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collection", help="a folder in BEIR's layout")
    parser.add_argument("--postgres", help="a URL, for the lexical server")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument(
        "--classes", nargs="+", choices=["ours", "stock"], default=["ours", "stock"]
    )
    parser.add_argument("--local-embedding", action="store_true", help="embed on the same cores")
    parser.add_argument("--before", type=Path, help="a folder with an earlier copy of the package")
    parser.add_argument("--workers", type=int, help="how many processes share the overload")
    arguments = parser.parse_args()
    if arguments.before or arguments.workers:
        await (idle_queries if arguments.before else several_workers)(arguments)
        return
    for classes in arguments.classes:
        print(classes)
        async with serving(arguments, LOADED, stock=classes == "stock") as service:
            for step in arguments.steps:
                if (classes, step) != ("stock", "soak"):
                    await STEPS[step](service)


if __name__ == "__main__":
    asyncio.run(main())
