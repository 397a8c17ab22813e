"""All code that uses PsychoPy or lab hardware."""

import json
import os
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from psychexp.errors import UserError

LAB_PYTHON_VERSION = "3.11"  # the only one on which PsychoPy installs on every platform


def require_psychopy() -> None:
    """Raise `UserError` with installation commands if PsychoPy is not installed."""
    if find_spec("psychopy"):
        return
    requirement = _get_lab_requirement()
    python_version = "{}.{}".format(*sys.version_info)
    if python_version == LAB_PYTHON_VERSION:
        raise UserError(f"A window needs PsychoPy. Run:\n  python -m pip install {requirement}")
    executable = r"lab-env\Scripts\psychexp" if os.name == "nt" else "lab-env/bin/psychexp"
    raise UserError(
        f"A window needs PsychoPy, which runs on Python {LAB_PYTHON_VERSION}, and this is"
        f" {python_version}. These commands install it beside this one:\n"
        "  python -m pip install uv\n"
        f"  python -m uv venv --python {LAB_PYTHON_VERSION} lab-env\n"
        f"  python -m uv pip install --python lab-env {requirement}\n"
        f"Then use {executable} in place of psychexp."
    )


def _get_lab_requirement() -> str:
    """Return the quoted pip requirement for the lab extra, from this installation's source URL."""
    direct_url_json = metadata.distribution("psychexp").read_text("direct_url.json")
    direct_url = json.loads(direct_url_json or "{}")
    url = direct_url.get("url", Path.cwd().as_uri())
    if vcs_info := direct_url.get("vcs_info"):
        url = f"{vcs_info['vcs']}+{url}@{vcs_info['commit_id']}"
    return f'"psychexp[lab] @ {url}"'
