"""Studies to serve, and a server in a thread of the test's process."""

import contextlib
import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import tomlkit

import psychexp
from support.fake_lab import PROCESS_TIMEOUT_S, update_settings

COMPLETION_CODE = "C0DE-7731"


def enable_collection(study, participants=10, **settings):
    """Add the consent text and the online.toml that real collection needs, and return `study`."""
    update_settings(study / "protocol.toml", consent={"text": "Do you agree to take part?"})
    values = {"participants": participants, "completion_code": COMPLETION_CODE} | settings
    (study / "online.toml").write_text(tomlkit.dumps(values), encoding="utf-8")
    return study


@contextlib.contextmanager
def run_server(study, on_message=len, **options):
    """Call `psychexp.serve` with `options` on a free port, and yield its URL."""
    messages = queue.Queue()
    stop = threading.Event()

    def say(message):
        on_message(message)
        messages.put(message)

    with ThreadPoolExecutor(1) as executor:
        options = {"port": 0, "say": say, "stop": stop} | options
        server = executor.submit(psychexp.serve, study, **options)
        server.add_done_callback(lambda _: messages.put(None))
        try:
            while (message := messages.get(timeout=PROCESS_TIMEOUT_S)) is not None:
                if match := re.search(r"http://[^/]+/", message):
                    yield match[0]
                    break
        finally:
            stop.set()
        server.result()
