"""Work a page in the system's Firefox and WebKitGTK, by WebDriver. Playwright drives only its own builds."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import closing, contextmanager, suppress

import httpx
import websocket

from tests.demo.driving import PATIENCE, free_port

_PREFERENCES = {
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "network.proxy.type": 0,
    "network.dns.disabled": True,  # the tests name addresses, and Firefox is to call nobody else
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}
_HEAR_FAULTS = """(window.faults = [], addEventListener("error", (event) => faults.push(event.message)),
    addEventListener("unhandledrejection", (event) => faults.push(String(event.reason))), 1)"""


def wait_until(check, what):
    """What `check` returns, once that is true."""
    deadline = time.monotonic() + PATIENCE / 1000
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.1)
    return value


class Browser:
    """A subclass speaks the protocol: `navigate`, `evaluate`, `perform` and `choose`."""

    def open(self, address):
        self.navigate(address)
        self.evaluate(_HEAR_FAULTS)

    def wait_for(self, expression):
        return wait_until(lambda: self.evaluate(expression), expression)

    def find(self, selector, text=""):
        """An expression for the element, once there is one."""
        every = f"[...document.querySelectorAll({json.dumps(selector)})]"
        node = f"{every}.find((node) => node.textContent.includes({json.dumps(text)}))"
        self.wait_for(f"Boolean({node})")
        return node

    def click(self, selector, text="", drag=0):
        """With the mouse, in the element's middle. `drag` moves it that many pixels before it is let go."""
        x, y = json.loads(
            self.evaluate(f"""((node) => {{
                node.scrollIntoView({{ block: "center" }});
                const {{ x, y, width, height }} = node.getBoundingClientRect();
                return JSON.stringify([x + width / 2, y + height / 2].map(Math.round));
            }})({self.find(selector, text)})""")
        )
        moves = [{"type": "pointerMove", "x": x + by, "y": y + by} for by in (0, drag)]
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self.perform({"type": "pointer", "id": "mouse", "actions": [moves[0], down, moves[1], up]})

    def type(self, text):
        keys = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        self.perform({"type": "key", "id": "keys", "actions": keys})


class Firefox(Browser):
    def __init__(self, socket):
        self._socket, self._numbers = socket, itertools.count()
        self.call("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
        self.context = self.call("browsingContext.getTree")["contexts"][0]["context"]
        size = {"width": 1280, "height": 1000}
        self.call("browsingContext.setViewport", context=self.context, viewport=size)

    def call(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            pass
        assert message["type"] == "success", message
        return message["result"]

    def navigate(self, address):
        self.call("browsingContext.navigate", context=self.context, url=address, wait="complete")

    def _result(self, expression):
        target = {"context": self.context}
        done = self.call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        return done.get("result", {})

    def evaluate(self, expression):
        return self._result(expression).get("value")

    def perform(self, source):
        self.call("input.performActions", context=self.context, actions=[source])

    def choose(self, selector, files):
        element = {"sharedId": self._result(self.find(selector))["sharedId"]}
        self.call("input.setFiles", context=self.context, element=element, files=list(map(str, files)))


class WebKit(Browser):
    def __init__(self, web):
        self._web = web
        options = {"args": ["--automation", "--enable-media-stream=true"]}
        wanted = {"unhandledPromptBehavior": "accept", "webkitgtk:browserOptions": options}
        self._session = ""
        self._session = "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]
        self.call("/window/rect", width=1280, height=1000)

    def call(self, path, **body):
        reply = self._web.post(f"/session{self._session}{path}", json=body)
        assert reply.is_success, reply.text
        return reply.json()["value"]

    def navigate(self, address):
        self.call("/url", url=address)

    def evaluate(self, expression):
        return self.call("/execute/sync", script=f"return {expression}", args=[])

    def perform(self, source):
        self.call("/actions", actions=[source])

    def choose(self, selector, files):
        (element,) = self.evaluate(self.find(selector)).values()
        self.call(f"/element/{element}/value", text="\n".join(map(str, files)))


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


@contextmanager
def webkit(folder):
    """It has no headless mode, so it gets a display of its own. Its files go in `folder`."""
    port = free_port()
    command = [
        "xvfb-run",
        "--auto-servernum",
        "-s",
        "-screen 0 1280x1100x24",
        "WebKitWebDriver",
        f"--port={port}",
    ]
    variables = {"HOME": str(folder), "no_proxy": "*", "WEBKIT_DISABLE_COMPOSITING_MODE": "1"}

    def is_up():
        with suppress(httpx.TransportError):
            return web.get("/status").is_success

    with (
        subprocess.Popen(command, env=os.environ | variables, start_new_session=True) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=PATIENCE / 1000) as web,
    ):
        try:
            wait_until(is_up, "WebKitWebDriver")
            yield WebKit(web)
        finally:
            os.killpg(process.pid, signal.SIGTERM)  # the driver, the browser and the display
