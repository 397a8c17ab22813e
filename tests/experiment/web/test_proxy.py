"""A whole session through nginx, with the manual's configuration, over HTTPS under a sub-path."""

import contextlib
import re
import shutil
import socket
import subprocess
import time
from urllib.parse import urlsplit

import pytest
from support.design_studies import create_study
from support.fake_lab import PROCESS_TIMEOUT_S, read_complete_trials
from support.shared_data import REPOSITORY_ROOT
from support.web_browser import BrowserParticipant, launch_chromium
from support.web_server import COMPLETION_CODE, enable_collection, run_server

pytestmark = [pytest.mark.browser, pytest.mark.slow]

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
  access_log access.log;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi;
  scgi_temp_path scgi;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    location = /done {{ access_log off; default_type text/plain; return 200 "Submitted"; }}
    {location}
  }}
}}
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def run_nginx(directory, port, server_url):
    nginx_path = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not nginx_path:
        pytest.skip("needs nginx")
    manual = (REPOSITORY_ROOT / "docs/online.md").read_text("utf-8")
    location = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    location = location.replace("127.0.0.1:8000", urlsplit(server_url).netloc)
    (directory / "nginx.conf").write_text(CONFIGURATION.format(port=port, location=location))
    key_options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    command = f"openssl req -x509 {key_options} -out certificate.pem -subj /CN=localhost"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    command = [nginx_path, "-p", directory, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as nginx:
        try:
            deadline_s = time.monotonic() + PROCESS_TIMEOUT_S
            while not (directory / "nginx.pid").exists():
                assert nginx.poll() is None and time.monotonic() < deadline_s
                time.sleep(0.05)
            yield
        finally:
            nginx.terminate()


def test_session_runs_through_nginx_and_redirects_once_stored(tmp_path):
    port = find_free_port()
    origin = f"https://127.0.0.1:{port}"
    study = create_study(tmp_path / "study", "ab", envelope={"plateau_ms": 100})
    enable_collection(study, redirect=f"{origin}/done")
    with (
        run_server(study) as server_url,
        run_nginx(tmp_path, port, server_url),
        launch_chromium() as browser,
    ):
        page = browser.new_page(ignore_https_errors=True)
        # Without its final slash, the address is redirected, and keeps its parameters.
        participant = BrowserParticipant(page, f"{origin}/faces?PROLIFIC_PID=a&STUDY_ID=s")
        assert COMPLETION_CODE in participant.run_until()["text"]
        assert len(read_complete_trials(study)) == 4
        page.wait_for_url(f"{origin}/done")
    assert "/faces" not in (tmp_path / "access.log").read_text()
