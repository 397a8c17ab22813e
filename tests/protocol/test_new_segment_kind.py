"""A new kind of segment needs an edit to `protocol/segments.py` and to no other file."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import grating_segment
from support.fake_lab import update_settings
from support.grating_segment import GratingSegment

import psychexp
from psychexp.files.settings import get_builtin_directory
from psychexp.protocol.display_requirements import get_required_contrasts
from psychexp.protocol.segments import SEGMENT_CLASSES
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.sessions.segments import (
    build_segment_table,
    extract_segment_rows,
    find_image_segments,
)

STANDARD_COLUMNS = [
    "subject",
    "session",
    "trial",
    "segment",
    "planned",
    "onset",
    "duration",
    "dropped_frames",
    "longest_interval",
    "image",
    "seed",
]
UNION_DEFINITION = "\nConfigurableSegment = "


def tabulate_segments(*segments):
    record = {"subject": "1", "session": 1, "trial": 1, "segments": segments}
    return build_segment_table(extract_segment_rows([record]))


def test_display_requirements_include_contrast_range_of_new_kind():
    protocol = ProtocolSettings.load(get_builtin_directory("protocols") / "graf2006.toml")
    grating = GratingSegment(duration_ms=100, contrast=0.9)
    protocol = protocol.model_copy(update={"segments": (grating,)})
    contrasts = get_required_contrasts(protocol, np.array([-0.2, 0.3]), np.array([-1, 1]))
    assert contrasts.tolist() == [[-0.9, 0.9], [-0.2, 0.3]]


@pytest.mark.parametrize("kind", ["blank", "fixation", "image", "noise", "scrambled"])
def test_builtin_kind_records_only_standard_columns(kind):
    segment = SEGMENT_CLASSES[kind](duration_ms=100).sample_random_parameters(0)
    table = tabulate_segments({"kind": kind, "opens_block": True} | segment.recorded_fields)
    assert table.columns.tolist() == STANDARD_COLUMNS


def test_recorded_field_of_new_kind_becomes_nullable_column():
    table = tabulate_segments({"kind": "blank"}, {"kind": "grating", "pattern_id": 2**62 + 1})
    assert table.columns.tolist() == [*STANDARD_COLUMNS, "pattern_id"]
    assert table.pattern_id.isna().tolist() == [True, False]
    assert int(table.pattern_id[1]) == 2**62 + 1


def test_image_segments_are_identified_by_declaration_of_their_kind():
    kinds = ["fixation", "blank", "blank", "noise", "noise", "image", "blanket"]
    segments = [{"kind": "blank", "opens_block": True}, *({"kind": kind} for kind in kinds)]
    table = tabulate_segments(*segments)
    image_names = table.segment[find_image_segments(table)]
    assert image_names.tolist() == ["noise", "noise_2", "image", "blanket"]


def copy_package_with_grating(directory):
    """Copy the package into `directory`, and add the grating to the copy's `segments.py`."""
    package = directory / "psychexp"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(psychexp.__file__).parent, package, ignore=ignore)
    for name in ("analysis", "protocols", "stimuli"):
        shutil.copytree(get_builtin_directory(name), package / "builtin" / name, dirs_exist_ok=True)

    path = package / "protocol/segments.py"
    source_prefix, source_suffix = path.read_text("utf-8").split(UNION_DEFINITION)
    class_source = Path(grating_segment.__file__).read_text("utf-8")
    path.write_text(
        f"{source_prefix}\n{class_source}{UNION_DEFINITION}GratingSegment | {source_suffix}",
        "utf-8",
    )
    return package


@pytest.mark.slow
def test_kind_added_to_one_file_reaches_range_check_tables_and_report(study, tmp_path):
    package = copy_package_with_grating(tmp_path / "source")
    grating = {"kind": "grating", "duration_ms": 200, "contrast": 0.9}
    update_settings(
        study / "protocol.toml", segments=[{"kind": "fixation", "duration_ms": 300}, grating]
    )

    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("grating_probe.py"), study],
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        stdout=subprocess.PIPE,
        check=True,
    )

    results = json.loads(process.stdout.splitlines()[-1])
    assert Path(results["package"]).parent == package
    assert "needs 5.0 to 95.0 cd/m²" in results["dim_display_error"]
    assert results["bright_display_error"] is None

    segments = pd.read_csv(study / "results/tables/segments.csv")
    assert segments.columns.tolist() == [*STANDARD_COLUMNS, "phase_deg"]
    is_grating = segments.segment == "grating"
    assert is_grating.sum() == 2 * 44
    assert segments.phase_deg[is_grating].between(0, 359).all()
    assert segments.phase_deg.nunique() > 40
    assert segments.phase_deg[~is_grating].isna().all()

    report = (study / "results/report.html").read_text("utf-8")
    assert "A grating of contrast 0.9 was shown for 200 ms" in report
