"""TCP proxies between a cluster's nodes, whose links can be cut one by one.

All nodes dial one advertised address for each listener, so a proxy learns who is calling by finding
the other end of the connection among the nodes' own sockets.
"""

import asyncio
import re
import socket
import struct
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Link(NamedTuple):
    """The connections that one node opens to one listener of another."""

    caller: int
    callee: int
    listener: str


class Cut(Enum):
    # Nothing passes, not even a close. What was sent arrives late, when the link heals.
    BLACK_HOLE = "black hole"
    RESET = "reset"


class Network:
    def __init__(self, process_ids: Callable[[], Mapping[int, int]]) -> None:
        """`process_ids` gives the process of each node that runs."""
        self._process_ids = process_ids
        self._cuts: dict[Link, Cut] = {}
        self._open: dict[asyncio.StreamWriter, Link] = {}
        self._servers: list[asyncio.Server] = []
        self._healed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def proxy(self, node: int, listener: str, port: int) -> int:
        """Opens a port that leads to `port`."""
        serve = partial(self._serve, node, listener, port)
        self._servers.append(self._call(asyncio.start_server(serve, "127.0.0.1", 0)))
        return int(self._servers[-1].sockets[0].getsockname()[1])

    def cut(self, links: Iterable[Link], how: Cut) -> None:
        async def apply() -> None:
            self._cuts.update(dict.fromkeys(links, how))
            for writer, link in self._open.items():
                if self._cuts.get(link) is Cut.RESET:
                    _reset(writer)

        self._call(apply())

    def heal(self) -> None:
        async def apply() -> None:
            self._cuts.clear()
            self._healed.set()
            self._healed = asyncio.Event()

        self._call(apply())

    def close(self) -> None:
        async def end() -> None:
            for server in self._servers:
                server.close()
            for writer in self._open:
                _reset(writer)
            others = asyncio.all_tasks() - {asyncio.current_task()}
            await asyncio.wait_for(asyncio.gather(*others), 30)

        self.heal()
        self._call(end())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work: Coroutine[None, None, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _serve(
        self,
        callee: int,
        listener: str,
        port: int,
        near_reader: asyncio.StreamReader,
        near: asyncio.StreamWriter,
    ) -> None:
        caller = await asyncio.to_thread(self._caller, near)
        if caller is None:
            _reset(near)
            return
        link, ends = Link(caller, callee, listener), [near]
        self._open[near] = link
        try:
            await self._passable(link)
            far_reader, far = await asyncio.open_connection("127.0.0.1", port)
            self._open[far] = link
            ends.append(far)
            await asyncio.gather(
                self._carry(link, near_reader, far), self._carry(link, far_reader, near)
            )
        except OSError:
            _reset(near)
        finally:
            for end in ends:
                del self._open[end]

    async def _carry(
        self, link: Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 18):
                await self._passable(link)
                if sink.is_closing():
                    break
                sink.write(data)
                await sink.drain()
        with suppress(OSError):
            await self._passable(link)
        sink.close()

    async def _passable(self, link: Link) -> None:
        while (cut := self._cuts.get(link)) is Cut.BLACK_HOLE:
            await self._healed.wait()
        if cut is Cut.RESET:
            raise ConnectionResetError

    def _caller(self, accepted: asyncio.StreamWriter) -> int | None:
        """None if it has hung up already."""
        ends = [accepted.get_extra_info(name) for name in ("peername", "sockname")]
        if None in ends:
            return None
        local, remote = (f"{port:04X}" for _, port in ends)
        # Nodes dial again when this is slow, so it must stay quick with thousands of sockets.
        row = rf":{local} \w+:{remote}(?: +\S+){{6}} +(\d+)"
        names = {f"socket:[{it}]" for it in re.findall(row, Path("/proc/net/tcp").read_text())}
        for node, process_id in self._process_ids().items() if names - {"socket:[0]"} else ():
            with suppress(OSError):
                # A new connection mostly has a high number.
                for descriptor in reversed([*Path(f"/proc/{process_id}/fd").iterdir()]):
                    with suppress(OSError):
                        if str(descriptor.readlink()) in names:
                            return node
        return None


def _reset(writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        no_linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
    writer.transport.abort()
