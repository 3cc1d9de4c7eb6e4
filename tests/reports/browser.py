"""Headless Chromium, driven over a pipe, with its network switched off."""

import base64
import json
import os
import subprocess
from itertools import count

FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    *("--remote-debugging-pipe", "--host-resolver-rules=MAP * ~NOTFOUND"),
)
LAPTOP = {"width": 1366, "height": 768, "deviceScaleFactor": 1, "mobile": False}
#: Decodes every picture, and waits for the viewers. Gives the number of pictures that failed.
BROKEN_IMAGES = """(async () => {
  const sources = [...document.querySelectorAll("image, img")].map((e) => e.src ?? e.href.baseVal);
  const decode = (src) => Object.assign(new Image(), { src }).decode();
  const tries = await Promise.allSettled(sources.map(decode));
  const waiting = () => [...document.querySelectorAll(".place")].some((e) => !e.textContent);
  for (let turn = 0; waiting() && turn < 400; turn++) await new Promise((go) => setTimeout(go, 50));
  return tries.filter((one) => one.status === "rejected").length + waiting();
})()"""


class Browser:
    def __init__(self, program, profile):
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        # Chromium reads commands on descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        command = [*shell, program, *FLAGS, *as_root, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.numbers, self.unread, self.events, self.session = count(1), b"", [], {}
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send("Emulation.setDeviceMetricsOverride", **LAPTOP)

    def _receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1(2**20)
            assert chunk, "Chromium has ended"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        if "method" in (content := json.loads(message)):
            self.events.append(content)
        return content

    def send(self, method, **params):
        message = {"id": next(self.numbers), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self._receive()).get("id") != message["id"]:
            pass
        return answer["result"]

    def evaluate(self, script):
        answer = self.send(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def open(self, path):
        """Load a page, and return what is wrong with it."""
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not any(event["method"] == "Page.loadEventFired" for event in self.events):
            self._receive()
        problems = [f"{n} broken images"] if (n := self.evaluate(BROKEN_IMAGES)) else []
        if self.evaluate("document.documentElement.scrollWidth > innerWidth"):
            problems.append("wider than a laptop's screen")
        for event in self.events:
            if event["method"] in (
                "Runtime.exceptionThrown",
                "Runtime.consoleAPICalled",
                "Log.entryAdded",
            ):
                problems.append(str(event["params"])[:400])
            elif event["method"] == "Network.requestWillBeSent":
                url = event["params"]["request"]["url"]
                problems += [] if url.startswith("data:") or url == path.as_uri() else [url]
        return problems

    def screenshot(self, path):
        height = self.evaluate("document.documentElement.scrollHeight")
        clip = {"x": 0, "y": 0, "width": LAPTOP["width"], "height": height, "scale": 1}
        shot = self.send("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))

    def close(self):
        self.session = {}
        self.send("Browser.close")
        self.process.communicate(timeout=60)
