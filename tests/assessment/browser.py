"""Drive headless Chromium through its DevTools pipe, and read what is really on its screen."""

import base64
import io
import json
import os
import select
import signal
import subprocess

import numpy as np
from PIL import Image

FLAGS = (
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--hide-scrollbars",
    "--force-color-profile=srgb", "--disable-smooth-scrolling", "--remote-debugging-pipe",
)  # fmt: skip
PATIENCE = 60  # seconds
LAPTOP, PHONE = (1366, 660), (390, 720)


class Browser:
    def __init__(self, program, profile):
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags, "about:blank"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
        )
        self.unread, self.events, self.calls, self.tab = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.tab = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Log", "Runtime", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        with self.process:
            os.killpg(self.process.pid, signal.SIGKILL)

    def resize(self, width, height):
        size, is_phone = {"width": width, "height": height}, min(width, height) == PHONE[0]
        self.call("Emulation.setDeviceMetricsOverride", **size, deviceScaleFactor=1, mobile=is_phone)
        self.call("Emulation.setTouchEmulationEnabled", enabled=is_phone)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium does not answer"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended"
            self.unread += chunk
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.tab}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            pass
        assert "result" in message, message
        return message["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()
        self.evaluate("ready")

    def settle(self):
        """Wait until the page has stopped scrolling, and has been told so."""
        frames = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(scrollY))))"
        while self.evaluate(frames) != self.evaluate(frames):
            pass

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def on(self, selector, function):
        return self.evaluate(f"({function})(document.querySelector({json.dumps(selector)}))")

    def text(self, selector):
        return self.on(selector, "element => element.innerText")

    def box(self, selector):
        return self.on(selector, "element => element.getBoundingClientRect().toJSON()")

    def slide(self, selector, value):
        self.on(selector, f"input => {{ input.value = {value}; input.dispatchEvent(new Event('input')); }}")

    def place(self, selector, across=0.5, down=0.5):
        box = self.box(selector)
        return {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}

    def reveal(self, selector):
        self.on(selector, "element => element.scrollIntoView({block: 'center'})")

    def mouse(self, kind, place, **details):
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", **place, **details)

    def drag(self, start, *way):
        self.mouse("Pressed", start, button="left", buttons=1, clickCount=1)
        for place in way:
            self.mouse("Moved", place, button="left", buttons=1)
        self.mouse("Released", [start, *way][-1], button="left", buttons=0, clickCount=1)

    def click(self, selector, across=0.5, down=0.5):
        self.drag(self.place(selector, across, down))

    def wheel(self, place, pixels, with_control=False):
        self.mouse("Wheel", place, deltaX=0, deltaY=pixels, modifiers=2 * with_control)

    def press(self, key):
        code = {"Escape": 27, " ": 32, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}.get(key, 0)
        for kind in ("rawKeyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    def touch(self, start, *way):
        """Each argument is a list: the places of the fingers."""
        for kind, places in (("Start", start), *(("Move", places) for places in way), ("End", [])):
            points = [{**place, "id": finger} for finger, place in enumerate(places)]
            self.call("Input.dispatchTouchEvent", type=f"touch{kind}", touchPoints=points)

    def pdf(self):
        return base64.b64decode(self.call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)["data"])

    def screen(self):
        shot = self.call("Page.captureScreenshot", optimizeForSpeed=True)
        return Image.open(io.BytesIO(base64.b64decode(shot["data"]))).convert("RGB")

    def pixels(self, *selectors):
        """(row, column, colour) of each element, from one screenshot."""
        screen, boxes = self.screen(), map(self.box, selectors)
        crops = (screen.crop([round(box[side]) for side in ("left", "top", "right", "bottom")]) for box in boxes)
        return [np.asarray(crop).astype(int) for crop in crops]
