"""Headless Chromium, driven by its DevTools protocol over a pipe. It can reach loopback alone."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
FLAGS += " --disable-component-update --no-proxy-server --remote-debugging-pipe"


class Page:
    def __init__(self, process):
        self._process, self._count, self._session, self.errors = process, 0, {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime"):
            self.send(f"{domain}.enable")

    def _receive(self):
        message = json.loads(b"".join(iter(lambda: self._process.stdout.read(1) or b"\0", b"\0")))
        if message.get("method") == "Runtime.exceptionThrown":
            self.errors.append(message["params"])
        return message

    def send(self, method, **params):
        self._count += 1
        request = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != self._count:
            pass
        return message["result"]

    def open(self, url):
        self.send("Page.navigate", url=url)
        while self._receive().get("method") != "Page.loadEventFired":
            pass

    def value(self, script):
        answer = self.send("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait(self, condition):
        poll = f"setInterval(() => ({condition}) && done(), 20); setTimeout(fail, 120000)"
        self.value(f"new Promise((done, fail) => {{ {poll} }})")

    def mouse(self, start, end=None, button="left"):
        """A click at (x, y), or a drag."""
        for kind, (x, y) in (("Pressed", start), ("Moved", end or start), ("Released", end or start)):
            self.send("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, button=button, clickCount=1)

    def key(self, key):
        self.send("Input.dispatchKeyEvent", type="keyDown", key=key)


@contextmanager
def chromium(profile, size="900,600"):
    words = [shutil.which("chromium") or shutil.which("google-chrome"), *FLAGS.split(), f"--window-size={size}"]
    words += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", f"--user-data-dir={profile}"]
    words += ["--no-sandbox"] if os.geteuid() == 0 else []
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *words]
    with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
