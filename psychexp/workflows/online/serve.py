"""`serve`: listen for participants' browsers."""

import gc
import ipaddress
import shutil
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import uvicorn

from psychexp.errors import UserError, describe_os_error
from psychexp.experiment.web.app import create_app
from psychexp.experiment.web.settings import (
    FILE_NAME,
    OnlineSettings,
    get_builtin_settings_path,
    load_online_settings,
)
from psychexp.workflows.online.service import StudyService
from psychexp.workflows.study import SERVER_LOCK, PathLike, Study

_KEEP_ALIVE_S = 30  # longer than most trials, so that they need no new connection
_SHUTDOWN_TIMEOUT_S = 5


def serve(
    study: PathLike,
    pilot: bool = False,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_changes: bool = False,
    say: Callable[[str], object] = print,
    stop: threading.Event | None = None,
) -> None:
    """Run sessions in participants' browsers, until Ctrl+C is pressed or `stop` is set.

    Each trial is on the disk before the next begins. Sessions go on when the server is started
    again. Except in a pilot, it needs `[consent]` in protocol.toml and `participants` in
    online.toml.

    Args:
        study: The study's directory.
        pilot: Keep the data apart, and let the address name the subject, as in `/?subject=ID`.
        host: The address to listen on. The default can be reached only from this computer.
        port: The port to listen on. With 0, the system picks a free one.
        allow_changes: Accept a study that was edited since its last online session.
        say: Gets the address to open, and each later message for the user.
        stop: An event that ends the server, for a call from another thread.

    Returns:
        None, once the server has stopped.

    Example:
        >>> import threading
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> stop = threading.Event()
        >>> threading.Timer(1, stop.set).start()
        >>> psychexp.serve(study, pilot=True, port=0, stop=stop)
        Open http://127.0.0.1:.../?subject=pilot-1 in a browser. Ctrl+C stops the server.
    """
    opened_study = Study(study)
    settings = load_online_settings(opened_study.directory)
    if not pilot:
        _require_collection_settings(opened_study, settings)
    with opened_study.lock(SERVER_LOCK), _create_socket(host, port) as listener:
        service = StudyService(opened_study, settings, pilot, allow_changes, say)
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        url_host = f"[{host}]" if ":" in host else host
        # Another site could otherwise point its own name at this computer, and read the images.
        allowed_hosts = ["localhost", url_host] if pilot and is_loopback else None
        config = uvicorn.Config(
            create_app(service, allowed_hosts),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        )
        if ipaddress.ip_address(address).is_unspecified:
            url_host = socket.gethostname()
        say(_describe_address(f"http://{url_host}:{port}/", service, settings, pilot))
        if not is_loopback:
            say("Other computers can reach it, without encryption. Participants need HTTPS.")
        _run_server(uvicorn.Server(config), listener, stop)


def _require_collection_settings(study: Study, settings: OnlineSettings) -> None:
    """Raise `UserError` if real data cannot be collected, and add any missing online.toml."""
    path = study.directory / FILE_NAME
    requirements = []
    if study.protocol.consent is None:
        requirements.append('[consent] with text = "..." in protocol.toml')
    if settings.participants is None:
        requirements.append(f"participants = N in {path}")
        if not path.exists():
            shutil.copyfile(get_builtin_settings_path(), path)
    if requirements:
        raise UserError(
            f"Collecting data online needs {', and '.join(requirements)}. To try the study out, add"
            " --pilot."
        )


def _create_socket(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UserError(f"--port must be from 0 to 65535; got {port}.")
    if not host:
        raise UserError("--host must be a name or an address, such as 127.0.0.1; got none.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {describe_os_error(error)} Choose another"
            " --host or --port."
        ) from None


def _describe_address(
    url: str, service: StudyService, settings: OnlineSettings, is_pilot: bool
) -> str:
    enrollment = service.enrollment
    if is_pilot:
        subject = enrollment.find_free_subject()
        return f"Open {url}?subject={subject} in a browser. Ctrl+C stops the server."
    query = f"?{settings.id_parameter}=ID" if settings.id_parameter else ""
    return (
        f"Serving at {url}{query} with {enrollment.count_finished()} of {settings.participants}"
        " participants finished. Ctrl+C stops the server."
    )


def _run_server(
    server: uvicorn.Server, listener: socket.socket, stop: threading.Event | None
) -> None:
    def wait_for_stop(event: threading.Event) -> None:
        event.wait()
        server.should_exit = True

    if stop:
        threading.Thread(target=wait_for_stop, args=[stop], daemon=True).start()
    gc.freeze()  # a collection of all imported modules would stall every request
    try:
        with suppress(KeyboardInterrupt):
            server.run([listener])
    finally:
        gc.unfreeze()
