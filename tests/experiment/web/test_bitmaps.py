"""What the server preloads and caches, and that each trial gets the lab's pixels."""

import zlib
from base64 import b64decode

import numpy as np
import pytest
from support.design_studies import create_study
from support.web_client import ScriptedParticipant, create_direct_transport
from support.web_recruitment import read_sessions, start_service
from support.web_server import enable_collection

from psychexp.experiment.web import bitmaps
from psychexp.protocol.segment_base import RenderContext
from psychexp.protocol.segments import ScrambledMask
from psychexp.workflows.study import Study

DURATION_FACTOR = {"name": "duration_ms", "sets": "duration_ms", "levels": [50, 100]}


def run_participant(transport, name="a"):
    """Return the preloaded bitmaps and the display lists of a whole session."""
    participant = ScriptedParticipant(transport, PROLIFIC_PID=name)
    participant.setup = participant.send("open", participant.make_open_request())
    preloaded_bitmaps = []
    for index in range(participant.setup["batch_count"]):
        request = {"page_id": participant.page_id, "batch_index": index}
        preloaded_bitmaps += participant.send("preload", request)["bitmaps"]
    participant.answer = participant.send("step", {"page_id": participant.page_id, "reply": None})
    trials = []
    while participant.answer["step"]["kind"] == "trial":
        trials.append(participant.answer["step"])
        participant.take_steps(1)
    return preloaded_bitmaps, trials


def create_transport(study):
    return create_direct_transport(start_service(enable_collection(study)))


def decode_levels(bitmap):
    levels = np.frombuffer(zlib.decompress(b64decode(bitmap["levels"])), np.uint8)
    return levels.reshape(bitmap["height"], bitmap["width"])


def test_each_bitmap_is_preloaded_once_whatever_its_timing(tmp_path, monkeypatch):
    monkeypatch.setattr("psychexp.experiment.web.display_list.PRELOAD_BATCH_SIZE", 1)
    segments = [
        {"kind": "fixation", "duration_ms": 100, "jitter_ms": 100},
        {"kind": "noise", "duration_ms": 100, "jitter_ms": 100, "seed": 1},
    ]
    sections = {"segments": segments, "factors": [DURATION_FACTOR], "envelope": {"jitter_ms": 50}}
    study = create_study(tmp_path, "ab", trials={"faces": 4, "repeats": 2}, **sections)
    preloaded_bitmaps, trials = run_participant(create_transport(study))
    shown_ids = {segment["bitmap"]["id"] for trial in trials for segment in trial["segments"]}
    assert len(shown_ids) == 6
    assert sorted(bitmap["id"] for bitmap in preloaded_bitmaps) == sorted(shown_ids)
    assert not any(trial["bitmaps"] for trial in trials)


def test_adaptive_schedule_preloads_only_practice_targets(tmp_path, monkeypatch):
    monkeypatch.setattr("psychexp.protocol.schedules.fixed.FixedScheduleSettings.is_adaptive", True)
    study = create_study(tmp_path, "ab", trials={"faces": 4, "practice": 2})
    preloaded_bitmaps, trials = run_participant(create_transport(study))
    assert len(preloaded_bitmaps) == 2
    assert [len(trial["bitmaps"]) for trial in trials] == [0, 0, 1, 1, 1, 1]


@pytest.fixture
def masked_study(tmp_path):
    segments = [{"kind": "face"}, {"kind": "scrambled", "duration_ms": 100}]
    return create_study(tmp_path, "ab", image_count=2, segments=segments)


def test_targets_and_masks_are_those_of_the_session_file(masked_study):
    preloaded_bitmaps, trials = run_participant(create_transport(masked_study))
    (session,) = read_sessions(masked_study)
    study = Study(masked_study)
    images = dict(zip(study.stimuli.manifest.stimulus, study.stimuli.pixels, strict=True))
    metadata = study.stimuli.metadata
    luminances = metadata.level_luminances
    contrasts = luminances / luminances[metadata.background_level] - 1
    assert len(trials) == 4
    for trial, record in zip(trials, session.trials, strict=True):
        by_id = {bitmap["id"]: bitmap for bitmap in preloaded_bitmaps + trial["bitmaps"]}
        target, mask = (decode_levels(by_id[entry["bitmap"]["id"]]) for entry in trial["segments"])
        np.testing.assert_array_equal(target, images[record["stimulus"]])
        (fields,) = record["segments"]
        segment = ScrambledMask(duration_ms=100, image=fields["image"], seed=fields["seed"])
        context = RenderContext(
            record["stimulus"], images.get, metadata.background_level, contrasts
        )
        np.testing.assert_array_equal(mask, segment.render_bitmap(context).levels)


def test_cache_holds_shared_bitmaps_and_no_masks(masked_study, monkeypatch):
    cached_bitmaps = set()
    monkeypatch.setattr(bitmaps, "_measure_cache_entry", lambda b: cached_bitmaps.add(b) or 1)
    transport = create_transport(masked_study)
    run_participant(transport, "a")
    preloaded_bitmaps, _ = run_participant(transport, "b")
    cached_ids = {entry.id for entry in cached_bitmaps if entry}
    assert cached_ids == {entry["id"] for entry in preloaded_bitmaps}
