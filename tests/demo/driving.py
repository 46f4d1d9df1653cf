"""Start the demo as a user does, and work its page in Chromium. The latency benchmark uses this too."""

import io
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = int(os.environ.get("FEWCLIP_PATIENCE", 120_000))  # ms; a slow machine must not fail a test
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
expect.set_options(timeout=PATIENCE)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def demo(source, *arguments, port=None, **keywords):
    """The address of `fewclip demo`, which runs until the block ends."""
    command = [sys.executable, "-m", "fewclip.cli", "demo", source, "--port", port or free_port(), *arguments]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **keywords) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextmanager
def chromium(video=None):
    """Its webcam plays `video`, a file of JPEGs end to end, or else a test card."""
    with sync_playwright() as playwright:
        flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        flags += [f"--use-file-for-fake-video-capture={video}"] if video else []
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


# The least contrast of any visible text with the colour behind it, by WCAG's formula, and that text.
_CONTRAST = """() => {
    const fading = () => document.getAnimations().find((animation) => animation instanceof CSSTransition);
    while (fading()) fading().finish();
    const colour = (css) => [...css.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
    const over = ([r, g, b, a], under) => [r, g, b].map((c, i) => a * c + (1 - a) * under[i]);
    const paint = (node, property, under) => over(colour(getComputedStyle(node)[property]), under);
    const white = [255, 255, 255];
    const behind = (node) => (node ? paint(node, "backgroundColor", behind(node.parentElement)) : white);
    const linear = (c) => (c <= 10 ? c / 3294.6 : ((c / 255 + 0.055) / 1.055) ** 2.4);
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    return [...document.querySelectorAll("#page *:not(:disabled)")]
        .filter((node) => node.checkVisibility() && [...node.childNodes].some((child) => child.data?.trim()))
        .map((node) => {
            const ratio = light(paint(node, "color", behind(node))) / light(behind(node));
            return [Math.max(ratio, 1 / ratio), node.textContent];
        })
        .sort(([a], [b]) => a - b)[0];
}"""


class Visit:
    def __init__(self, page, address=None):
        self.page, self.find = page, page.locator
        page.set_default_timeout(PATIENCE)
        self.requests, self.faults, self.warnings = [], [], 0
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("dialog", self._answer)
        if address:
            page.goto(address)
        self.verdict = page.locator("#answer .verdict b")

    def _answer(self, dialog):
        if dialog.type == "beforeunload":
            self.warnings += 1
        else:
            self.faults.append(dialog.message)
        dialog.accept()

    def ready(self):
        expect(self.find("#steps")).to_be_visible()
        return self

    def sign_in(self, password):
        self.page.get_by_label("password").fill(password)
        self.press("Login")
        return self.ready()

    def reload(self):
        self.page.reload()
        return self.ready()

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        expect(self.page.get_by_role("tab", name=name)).to_have_attribute("aria-selected", "true")
        expect(self.find("#panel > *").first).to_be_visible()

    def switch(self, kind):
        self.page.get_by_role("button", name=kind).click()
        self.settled()

    def settled(self):
        """Until every action so far has been answered."""
        expect(self.find("#bar")).to_have_attribute("aria-busy", "false")
        expect(self.find("#working")).to_be_hidden()

    def did(self, what):
        expect(self.find("#last")).to_contain_text(what)
        self.settled()

    def drag(self, start, end, finger=False):
        """Between two places on the photo, in fractions."""
        self.settled()
        self.find("#frame").evaluate("frame => frame.scrollIntoView({ block: 'center' })")
        frame = self.find("#frame").bounding_box()
        a, b = (
            {"x": frame["x"] + x * frame["width"], "y": frame["y"] + y * frame["height"]}
            for x, y in (start, end)
        )
        if finger:
            touch = self.page.context.new_cdp_session(self.page)
            # The finger rests before it lifts. Otherwise that is a fling, which swallows the next tap.
            for kind, points, ago in (("touchStart", [a], 0.4), ("touchMove", [b], 0.3), ("touchEnd", [], 0)):
                event = {"type": kind, "touchPoints": points, "timestamp": time.time() - ago}
                touch.send("Input.dispatchTouchEvent", event)
            return
        for place, step in ((a, self.page.mouse.down), (b, self.page.mouse.up)):
            self.page.mouse.move(**place)
            step()

    def boxes(self, look):
        """The sides of each box of that CSS class, end to end, in fractions of the picture that is shown."""
        frame = self.find("#still").bounding_box()
        boxes = [box.bounding_box() for box in self.find(f"#overlay .{look}").all()]
        origin = {"x": frame["x"], "y": frame["y"], "width": 0, "height": 0}
        sides = {"x": "width", "y": "height", "width": "width", "height": "height"}
        return [(box[key] - origin[key]) / frame[side] for box in boxes for key, side in sides.items()]

    def small_controls(self):
        """Those that a finger would miss."""
        return self.find("#page :is(button, select, a, .box i):visible").evaluate_all(
            "all => all.filter(n => Math.min(n.offsetWidth, n.offsetHeight) < 44).map(n => n.outerHTML)"
        )

    def has_focus_near(self, selector):
        expect(self.find(f"{selector} :focus")).to_have_count(1)

    def run_snippet(self, folder, photo):
        """What Take away's Python prints, beside the download and that photo."""
        shutil.copy(photo, Path(folder, "photo.jpg"))
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as printed:
            patch.chdir(folder)
            exec(self.find("#python").inner_text(), {})
        return printed.getvalue()

    def unfold(self, fold):
        self.find(f"#{fold} > button").click()
        expect(self.find(f"#{fold} > button")).to_have_attribute("aria-expanded", "true")

    def card(self, label):
        quoted = label.replace('"', '\\"')
        return self.find(f'.class[data-label="{quoted}"]')

    def name(self, *labels):
        self.find("#naming input").fill(", ".join(labels))
        self.find("#naming button").click()
        expect(self.card(labels[-1].strip())).to_be_visible()

    def rename(self, old, new):
        self.card(old).get_by_label("Class name").fill(new)
        self.page.keyboard.press("Enter")

    def choose(self, button, files, within=None):
        with self.page.expect_file_chooser() as chooser:
            self.press(button, within)
        chooser.value.set_files(files)

    def teach(self, label, files):
        self.choose("Add photos", files, self.card(label))

    def teach_folder(self, folder):
        self.choose("Add a folder of class folders", folder)
        expect(self.find("#last")).to_contain_text(re.compile(r"Added \d+ photos"))
        self.settled()

    def has(self, **photos):
        """Exactly these classes, with this many photos each."""
        for label, count in photos.items():
            self.has_photos(label, count)
        expect(self.find(".class")).to_have_count(len(photos))

    def has_photos(self, label, count):
        expect(self.card(label).locator(".count")).to_have_text(
            re.compile(rf"^\s*{count} photo" if count else r"^\s*(Works from|Needs a photo)")
        )

    def try_photo(self, path):
        self.choose("Choose a photo", path)
        expect(self.find("#still")).to_have_attribute("alt", path.name)

    def scores(self, within="#answer"):
        """Each label shown, with its percentage as text."""
        rows = self.find(f"{within} .ranking > div")
        expect(rows.first).to_be_visible()
        return dict(
            rows.evaluate_all("rows => rows.map(r => [r.children[0].textContent, r.children[1].textContent])")
        )

    def never_say_unknown(self):
        self.page.get_by_role("checkbox").uncheck()
        expect(self.find("#last")).to_contain_text("off")

    def is_told(self, text):
        expect(self.find("#notes p", has_text=text).first).to_be_visible()

    def least_contrast(self):
        """Once the colours have faded from one theme to the other."""
        for _ in range(20):
            if (least := self.page.evaluate(_CONTRAST))[0] >= 4.5:
                break
            self.page.wait_for_timeout(250)
        return least

    def download(self, kind, folder):
        self.tab("Take away")
        with self.page.expect_download() as download:
            self.press(f"Download {kind} bundle")
        download.value.save_as(path := Path(folder, download.value.suggested_filename))
        return path

    @contextmanager
    def holding_requests(self, from_first_file=False):
        """Requests wait until the block ends, as on a slow network. Yields a way to await the first.

        `from_first_file` lets an upload announce its files first.
        """
        held = []

        def hold(route):
            if from_first_file and "Adding file" not in self.find("#working span").text_content():
                route.continue_()
            else:
                held.append(route)

        def wait():
            while not held:
                self.page.wait_for_timeout(50)
            return held

        self.page.route("**/component_server/", hold)
        yield wait
        self.page.unroute("**/component_server/")  # which lets the held ones go on
