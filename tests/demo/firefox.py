"""Work a page in the system's Firefox, by WebDriver BiDi. Playwright drives only its own build."""

import itertools
import json
import re
import shutil
import subprocess
import time
from contextlib import closing, contextmanager

import websocket

from tests.demo.driving import PATIENCE

_PREFERENCES = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "network.proxy.type": 0,
    "network.dns.disabled": True,  # the tests name addresses, and Firefox is to call nobody else
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}


class Firefox:
    def __init__(self, socket):
        self._socket, self._numbers, self.faults = socket, itertools.count(), []
        self.call("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.context = self.call("browsingContext.getTree")["contexts"][0]["context"]
        self.call(
            "browsingContext.setViewport", context=self.context, viewport={"width": 1280, "height": 1000}
        )

    def call(self, method, **params):
        self._socket.send(
            json.dumps({"id": (number := next(self._numbers)), "method": method, "params": params})
        )
        while (message := json.loads(self._socket.recv())).get("id") != number:
            if message.get("params", {}).get("type") == "javascript":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, address):
        self.call("browsingContext.navigate", context=self.context, url=address, wait="complete")

    def wait_for(self, expression):
        """Its value, once that is true."""
        deadline = time.monotonic() + PATIENCE / 1000
        while time.monotonic() < deadline:
            done = self.call(
                "script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=True
            )
            if done.get("result", {}).get("value"):
                return done["result"]
            time.sleep(0.1)
        raise TimeoutError(expression)

    def find(self, selector, text=""):
        every = f"[...document.querySelectorAll({json.dumps(selector)})]"
        node = self.wait_for(f"{every}.find((node) => node.textContent.includes({json.dumps(text)}))")
        return {"sharedId": node["sharedId"]}

    def _perform(self, kind, actions):
        sources = [{"type": kind, "id": kind, "actions": actions}]
        self.call("input.performActions", context=self.context, actions=sources)

    def click(self, selector, text="", drag=None):
        """With the mouse, in the element's middle. `drag` moves it that many pixels before it is let go."""
        origin = {"type": "element", "element": self.find(selector, text)}
        self.call(
            "script.callFunction",
            functionDeclaration="(node) => node.scrollIntoView({ block: 'center' })",
            arguments=[origin["element"]],
            target={"context": self.context},
            awaitPromise=False,
        )
        moves = [{"type": "pointerMove", "origin": origin, "x": by, "y": by} for by in (0, drag or 0)]
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._perform("pointer", [moves[0], down, moves[1], up])

    def type(self, selector, text):
        self.click(selector)
        self._perform("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def choose(self, selector, files):
        self.call(
            "input.setFiles", context=self.context, element=self.find(selector), files=list(map(str, files))
        )


@contextmanager
def firefox(folder):
    """Its profile and its downloads go in `folder`."""
    (profile := folder / "profile").mkdir()
    preferences = _PREFERENCES | {"browser.download.dir": str(folder)}
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in preferences.items())
    )
    program = shutil.which("firefox-esr") or "firefox"
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"ws://\S+", line)))
            socket = websocket.create_connection(
                f"{address}/session", PATIENCE / 1000, suppress_origin=True, http_no_proxy=["*"]
            )
            with closing(socket):
                yield Firefox(socket)
        finally:
            process.terminate()
