"""Serve a PLC over Modbus TCP: it raises a trigger, and reads the verdict. docs/watch.md has the map."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anyio.from_thread import start_blocking_portal
from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from fewclip.serve.changes import Record
from fewclip.serve.settings import cannot_serve
from fewclip.serve.watch import Outlet, Trigger, Watch

BITS = ("trigger", "ready", "busy", "done", "pass", "fail", "error", "heartbeat")
REGISTERS = ("trigger", "bits", "heartbeat", "part high", "part low", "class", "score", "count")
HOLD = 0.2  # seconds for which a belt's result stands, though the next part is in view already
_BIT_FUNCTIONS = (1, 2, 5, 15)
_LATE = {"error": "too late"}
_SILENCE = 5.0  # seconds without a beat, after which the watcher is not ready


class Station(Outlet):
    """One source as a PLC sees it. A result stands only while the trigger that asked for it is high.

    With the trigger low, a belt's last part stands until the next one comes into view.
    """

    def __init__(self, watch: Watch) -> None:
        self._watch, self._lock = watch, threading.Lock()
        self._level, self._beat, self._answered = 0, 0.0, 0.0
        self._asked: Trigger | None = None
        self._result: Record = {}
        self._class, self._available, self._is_busy = 0, False, False
        watch.outlets.append(self)

    def on_beat(self, is_busy: bool | None) -> None:
        with self._lock:
            self._beat, self._is_busy = time.monotonic(), self._is_busy if is_busy is None else is_busy
            if self._is_busy and not self._asked and self._beat >= self._answered + HOLD:
                self._result = {}

    def on_available(self, available: bool) -> None:
        with self._lock:
            self._available = available
            self._result = self._result if available or self._asked else {}

    def on_answer(self, record: Record, trigger: Trigger | None) -> None:
        name = None if record.get("unknown") else record.get("label") or record.get("defect")
        labels = self._watch.bundle.current().labels
        with self._lock:
            if trigger is self._asked and "part" in record and not (trigger and self._result):
                self._answered = time.monotonic()
                self._result = _LATE if trigger and self._answered > trigger.deadline else record
                self._class = labels.index(name) + 1 if name in labels else 0

    def write_trigger(self, level: int) -> None:
        """Any change clears the result. A level above 0 asks, and is the id of its answer."""
        with self._lock:
            if level != self._level:
                if self._asked:
                    self._asked.is_withdrawn = True
                self._level, self._result = level, {}
                self._asked = self._watch.ask(level) if level else None

    def registers(self) -> list[int]:
        """In the order of `REGISTERS`. The deadline is kept here too, in case the model hangs."""
        with self._lock:
            now = time.monotonic()
            if self._asked and not self._result and now > self._asked.deadline:
                self._result = _LATE
            result, has_error = self._result, "error" in self._result
            bits = {
                "trigger": self._level,
                "ready": self._available and now < self._beat + _SILENCE,
                "busy": (self._asked or self._is_busy) and not result,
                "done": result,
                "pass": result.get("verdict") == "pass" and not has_error,
                "fail": result.get("verdict") == "fail" or result.get("unknown") or has_error,
                "error": has_error,
                "heartbeat": int(self._beat) % 2,
            }
            packed = sum(bool(bits[name]) << place for place, name in enumerate(BITS))
            label = self._class if result and not has_error else 0
            score = 1000 * (result.get("score") or result.get("confidence") or 0)
            part = divmod(result.get("part", 0) % 2**32, 2**16)
            numbers = self._level, packed, int(self._beat) % 2**16, *part, label, score
            return [round(min(number, 65535)) for number in (*numbers, len(result.get("objects", ())))]


def _device(unit: int, station: Station) -> SimDevice:
    """Coils and discrete inputs hold the same bits, and holding and input registers the same numbers."""

    async def on_request(
        function: int, _: int, address: int, __: int, held: list[int], written: list[Any] | None
    ) -> ExcCodes | None:
        if written and (address or len(written) > 1):
            return ExcCodes.ILLEGAL_ADDRESS
        if written:
            station.write_trigger(int(written[0]))
        registers = station.registers()
        values = registers[1:2] if function in _BIT_FUNCTIONS else registers
        held[: len(values)] = values
        return None

    bits = [SimData(0, values=[False] * 16, datatype=DataType.BITS)]
    numbers = [SimData(0, len(REGISTERS), 0, DataType.REGISTERS)]
    return SimDevice(unit, (bits, bits, numbers, numbers), action=on_request)


@contextmanager
def serving(address: tuple[str, int], stations: Sequence[Station]) -> Iterator[None]:
    """A lone station answers to any unit id. Several are the units 1, 2 and so on."""
    devices = [_device(unit * (len(stations) > 1), station) for unit, station in enumerate(stations, 1)]
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # a PLC polls, so each mistake would repeat

    async def listen() -> ModbusTcpServer:
        server = ModbusTcpServer(devices, address=address)
        await server.serve_forever(background=True)
        return server

    with start_blocking_portal() as event_loop:
        try:
            server = event_loop.call(listen)
        except (RuntimeError, UnicodeError):
            raise cannot_serve("Modbus", address) from None
        try:
            yield
        finally:
            event_loop.call(server.shutdown)
