"""`fewclip watch --modbus`, against mbpoll, which is built on libmodbus and shares no code with pymodbus."""

import json
import re
import shutil
import socket
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest

from fewclip.runtime import LiveBundle
from fewclip.serve import modbus
from fewclip.serve.modbus import BITS, REGISTERS, Station, serving
from fewclip.serve.settings import find_address
from fewclip.serve.watch import Trigger
from tests.cli.running import run
from tests.good_parts import part
from tests.serve.servers import free_port, running, until
from tests.videos import Camera

COILS, INPUTS, INPUT_REGISTERS, HOLDING_REGISTERS = 0, 1, 3, 4
PASSED = {"part": 1, "verdict": "pass", "score": 0.5}


class Plc:
    def __init__(self, port, unit=1):
        if not shutil.which("mbpoll"):
            pytest.skip("mbpoll is not installed; `make test` installs it")
        self._command = f"mbpoll -0 -1 -o 10 -p {port} -a {unit}"

    def _run(self, arguments):
        return subprocess.run(f"{self._command} {arguments}".split(), capture_output=True, text=True)

    def read(self, table):
        found = re.findall(
            r"^\[\d+\]:\s+(\d+)", self._run(f"-t {table} -r 0 -c 8 127.0.0.1").stdout, re.MULTILINE
        )
        return list(map(int, found))

    def bits(self):
        return {name for name, bit in zip(BITS[:-1], self.read(COILS), strict=False) if bit}

    def registers(self):
        return dict(zip(REGISTERS, self.read(INPUT_REGISTERS), strict=True))

    def write(self, value, table=COILS, address=0):
        return self._run(f"-t {table} -r {address} 127.0.0.1 {value}").returncode == 0

    def inspect(self):
        """The whole handshake."""
        assert self.write(1)
        bits = until(lambda: "done" in (bits := self.bits()) and bits)
        registers = self.registers()
        assert self.write(0) and self.bits() <= {"ready"}
        return bits - {"trigger", "done"}, registers


@pytest.fixture
def station(bundle):
    """Its triggers go to a list, and the test answers them."""
    asked, watch = [], SimpleNamespace(timeout=1000, bundle=LiveBundle(bundle), outlets=[])
    watch.ask = lambda key: asked.append(Trigger(key, 0, time.monotonic() + watch.timeout)) or asked[-1]
    station = Station(watch)
    station.asked, station.watch = asked, watch
    return station


def bits_of(station):
    return {name for place, name in enumerate(BITS[1:-1], 1) if station.registers()[1] >> place & 1}


def test_pass_never_comes_from_an_earlier_trigger_a_late_answer_or_an_error(station):
    station.write_trigger(1), station.write_trigger(1), station.write_trigger(0), station.write_trigger(1)
    given_up, present = station.asked
    assert (given_up.is_withdrawn, present.is_withdrawn) == (True, False)
    station.on_answer(PASSED, given_up), station.on_answer(PASSED, None)
    assert bits_of(station) == {"busy"}
    station.on_answer(PASSED, present)
    assert bits_of(station) == {"done", "pass"}
    station.write_trigger(2)
    assert bits_of(station) == {"busy"}
    station.on_answer(PASSED | {"error": "blank"}, station.asked[-1])
    assert bits_of(station) == {"done", "fail", "error"}
    station.watch.timeout = -1
    for level, is_read_first in ((3, True), (4, False)):
        station.write_trigger(level)
        assert not is_read_first or bits_of(station) == {"done", "fail", "error"}  # the model hangs
        station.on_answer(PASSED, station.asked[-1])
        assert bits_of(station) == {"done", "fail", "error"}


def test_a_belts_result_stands_until_the_next_part_or_an_outage(station, monkeypatch):
    monkeypatch.setattr(modbus, "HOLD", 1000)
    station.on_answer(PASSED, None), station.on_beat(True)
    assert bits_of(station) == {"done", "pass"}
    monkeypatch.setattr(modbus, "HOLD", 0)
    station.on_beat(False)
    assert bits_of(station) == {"done", "pass"}
    station.on_beat(True)
    assert bits_of(station) == {"busy"}
    station.on_answer(PASSED, None), station.on_beat(False), station.on_available(False)
    assert bits_of(station) == set()


def test_the_map_of_two_stations(station, bundle):
    other, port = Station(station.watch), free_port()
    with serving(find_address("Modbus", str(port)), [station, other]):
        first, second = Plc(port, 1), Plc(port, 2)
        assert second.write(700, HOLDING_REGISTERS) and first.bits() == set()
        answer = {"part": 65_538, "label": LiveBundle(bundle).current().labels[2], "confidence": 0.9876}
        other.on_answer(answer, station.asked[0])
        assert second.read(HOLDING_REGISTERS) == second.read(INPUT_REGISTERS) == [700, 9, 0, 1, 2, 3, 988, 0]
        assert second.read(COILS) == second.read(INPUTS) == [1, 0, 0, 1, 0, 0, 0, 0]
        assert not first.write(1, address=BITS.index("pass")) and not first.write(16, HOLDING_REGISTERS, 1)
        assert first.bits() == set() and Plc(port, 3).read(COILS) == []


@pytest.mark.slow
def test_a_plc_inspects_parts_and_sees_a_broken_camera(inspector):
    plc = Plc(port := free_port(), unit=255)
    with (
        Camera(part(0)) as camera,
        running("watch", inspector, camera.url, "--modbus", port, "--delay", 0.3) as watch,
    ):
        until(lambda: plc.bits() == {"ready"})
        listening = [c.laddr for c in psutil.Process(watch.pid).net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        results = []
        for image in (part(0), part(100, scratched=True), part(0).point(lambda _: 0)):
            camera.image = image
            results.append(plc.inspect())
        assert [bits for bits, _ in results] == [{"ready", "pass"}, {"ready", "fail"}, {"fail", "error"}]
        until(lambda: plc.registers()["heartbeat"] != results[0][1]["heartbeat"])
        watch.terminate()
        lines = [line for line in map(json.loads, watch.stdout) if "part" in line]
        assert watch.wait() == 0
    for line, (_, registers) in zip(lines, results, strict=True):
        assert (registers["part low"], registers["score"]) == (
            line["part"],
            round(1000 * min(line.get("score", 0), 65.535)),
        )


def test_an_address_that_cannot_be_served_is_named(bundle, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address, cause in [
            (taken.getsockname()[1], "a free port"),
            ("127.0.0.1", "HOST:PORT"),
            ("", "HOST:PORT"),
        ]:
            done = run("watch", bundle, tmp_path, "--modbus", address)
            assert (done.status, cause in done.err) == (1, True), done.err
