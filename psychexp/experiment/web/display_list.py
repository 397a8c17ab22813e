"""Compile the controller's steps to the display lists that the player executes.

A display list has texts, pixels, frame counts and inputs. It has no label and no file name.
"""

import math
from functools import partial
from typing import NamedTuple

from psychexp.experiment.durations import count_frames, round_to_frames
from psychexp.experiment.response_collection import DOUBLE_CLICK_S, SIMULTANEOUS_PRESS_S
from psychexp.experiment.steps import Feedback, SessionEnd, TextScreen, TrialSpecification
from psychexp.experiment.web.bitmaps import (
    BitmapStore,
    Recipe,
    list_preload_recipes,
    make_recipe,
)
from psychexp.experiment.web.keys import build_layout, describe_key, map_codes_to_names
from psychexp.experiment.web.messages import MAX_INPUT_EVENTS, Json, RequestError
from psychexp.protocol.controls import CONTROL_AREA_HEIGHT, Controls
from psychexp.protocol.display_requirements import compute_required_extent
from psychexp.protocol.layout import Box, SizePx, compute_bounding_box
from psychexp.protocol.messages import MessageFormatter
from psychexp.protocol.segment_base import Segment
from psychexp.protocol.segments import find_rt_start_index, get_target
from psychexp.protocol.settings.forms import MAX_ANSWER_CHARACTERS, Question
from psychexp.protocol.trial import Trial
from psychexp.seeds import derive_seed
from psychexp.sessions.header import BrowserMetadata, Header

PRELOAD_BATCH_SIZE = 32


class BitmapReference(NamedTuple):
    id: str
    size_px: SizePx


class DisplayListCompiler:
    """Compiles the steps of the session with `header` for one page's display and keyboard."""

    def __init__(self, header: Header, browser: BrowserMetadata, bitmaps: BitmapStore) -> None:
        assert header.protocol
        self._header = header
        self._protocol = header.protocol
        self._browser = browser
        self._bitmaps = bitmaps
        self._frame_s = 1 / browser.refresh_hz
        get_key_x_position = build_layout(browser.keys).get_key_x_position
        self._messages = {
            name: MessageFormatter(protocol, header.get_keys(name), get_key_x_position)
            for name, protocol in header.protocol.phase_protocols.items()
        }
        self._preload_batches: list[list[Recipe]] = []
        # What the page has, without the pixels, so that a trial needs no bitmap from the cache.
        self._preloaded_bitmaps: dict[Recipe, BitmapReference | None] = {}
        self._prompts: dict[tuple[str, str], str] = {}  # by the names of the phase and the text

    def compile_setup(self, planned_trials: list[Trial]) -> Json:
        """Return what the player needs for all trials, and prepare the batches to preload."""
        browser = self._browser
        recipes = list_preload_recipes(planned_trials, self._protocol, browser.image_px)
        starts = range(0, len(recipes), PRELOAD_BATCH_SIZE)
        self._preload_batches = [recipes[start : start + PRELOAD_BATCH_SIZE] for start in starts]
        return {
            "session_number": self._header.session,
            "frame_ms": 1000 * self._frame_s,
            "pixel_scale": browser.pixel_scale,
            "extent_px": compute_required_extent(self._protocol, browser.image_px),
            "control_area_height": CONTROL_AREA_HEIGHT,
            "code_table": self._bitmaps.code_table,
            "dither_seed": derive_seed(self._header.seed, "dither") % 2**32,
            "input_names": map_codes_to_names(browser.keys),
            "batch_count": len(self._preload_batches),
        }

    def compile_batch(self, batch_index: int) -> Json:
        """Return one batch of bitmaps. Later display lists refer to them by id alone."""
        if batch_index >= len(self._preload_batches):
            raise RequestError(409, detail=f"There is no batch with batch_index = {batch_index}.")
        bitmaps_by_id: dict[str, Json] = {}
        for recipe in self._preload_batches[batch_index]:
            self._preloaded_bitmaps[recipe] = self._add_bitmap(recipe, bitmaps_by_id)
        return {"bitmaps": list(bitmaps_by_id.values())}

    def compile_screen(self, screen: TextScreen) -> Json:
        messages = self._messages[screen.phase_name]
        counts = (screen.completed_trial_count, screen.planned_trial_count)
        return self._compile_page(messages.format_screen(screen.message_name, *counts), messages)

    def compile_feedback(self, feedback: Feedback, phase_name: str) -> Json:
        text = self._messages[phase_name].format_text(feedback.message_name, feedback.label)
        duration_s = round_to_frames(feedback.duration_s, self._frame_s)
        return {"text": text, "duration_ms": 1000 * duration_s}

    def compile_question(self, question: Question, is_rejected: bool) -> Json:
        messages = self._get_last_messages()
        return {
            "kind": "question",
            "name": question.name,
            "text": question.text.strip(),
            "type": question.type,
            "choices": question.choices,
            "hint": "" if question.choices else question.format_hint(),
            "max_length": MAX_ANSWER_CHARACTERS,
            "error": messages.format_text("invalid_answer") if is_rejected else "",
        }

    def compile_end(self, session_end: SessionEnd) -> Json:
        messages = self._get_last_messages()
        if session_end.has_debriefing:
            page = self._compile_page(messages.format_text("debriefing"), messages)
            return {"kind": "debriefing"} | page
        return {"kind": "end", "text": messages.format_text(session_end.message_name)}

    def compile_trial(self, specification: TrialSpecification, blank_after_text_s: float) -> Json:
        """Return the display list of a trial, with the bitmaps that were not preloaded."""
        trial = specification.trial
        rules = specification.response_rules
        messages = self._messages[specification.phase_name]
        *segments, final_blank = trial.segments
        new_bitmaps: dict[str, Json] = {}
        recipes = [make_recipe(trial, segment, self._browser.image_px) for segment in segments]
        bitmaps = [
            self._preloaded_bitmaps.get(recipe) or self._add_bitmap(recipe, new_bitmaps)
            for recipe in recipes
        ]
        target = get_target(segments)
        target_boxes = target.compute_boxes(self._browser.image_px)
        legend = messages.legend
        get_prompt = partial(self._get_prompt, specification.phase_name)
        return {
            "kind": "trial",
            "trial_number": specification.trial_number,
            "segments": list(map(self._compile_segment, segments, bitmaps)),
            "bitmaps": list(new_bitmaps.values()),
            "rt_start_index": find_rt_start_index(segments),
            "is_ended_by_response": specification.is_ended_by_response,
            "blank_ms": 1000 * round_to_frames(final_blank.duration_s, self._frame_s),
            "blank_after_text_ms": 1000 * blank_after_text_s,
            "rules": {
                "response_inputs": list(filter(None, rules.response_keys)),
                "confidence_inputs": rules.confidence_keys,
                "deadline_ms": None if math.isinf(rules.deadline_s) else 1000 * rules.deadline_s,
                "simultaneous_press_ms": 1000 * SIMULTANEOUS_PRESS_S,
                "double_click_ms": 1000 * DOUBLE_CLICK_S,
                "max_event_count": MAX_INPUT_EVENTS,
            },
            # A prompt would tell a subject who withholds the response to give it.
            "response_prompt": "" if rules.can_withhold else get_prompt("category_prompt"),
            "confidence_prompt": get_prompt("confidence_prompt"),
            "response_controls": _compile_controls(legend.get_response_controls(), target_boxes),
            "confidence_controls": _compile_controls(legend.get_confidence_controls(), []),
        }

    def _get_last_messages(self) -> MessageFormatter:
        return self._messages[self._header.plan[-1].phase_name]

    def _compile_page(self, text: str, messages: MessageFormatter) -> Json:
        return {"text": text, "proceed_key": describe_key(messages.protocol.keys.proceed)}

    def _get_prompt(self, phase_name: str, text_name: str) -> str:
        key = (phase_name, text_name)
        if key not in self._prompts:
            self._prompts[key] = self._messages[phase_name].format_text(text_name)
        return self._prompts[key]

    def _add_bitmap(self, recipe: Recipe, bitmaps_by_id: dict[str, Json]) -> BitmapReference | None:
        """Add the bitmap of `recipe` to `bitmaps_by_id`, if it has one, and return a reference."""
        bitmap = self._bitmaps.get_bitmap(recipe)
        if bitmap is None:
            return None
        bitmaps_by_id[bitmap.id] = bitmap._asdict()
        return BitmapReference(bitmap.id, (bitmap.width, bitmap.height))

    def _compile_segment(self, segment: Segment, bitmap: BitmapReference | None) -> Json:
        """Return a segment's timing, and its bitmap's id and rectangle if it has one."""
        entry: Json = {
            "frame_count": count_frames(segment.duration_s, self._frame_s),
            "duration_ms": 1000 * segment.duration_s,
            "rise_ms": segment.rise_ms,
            "fall_ms": segment.fall_ms,
            "ends_on_response": segment.ends_on_response,
            "bitmap": None,
        }
        if bitmap:
            centre_px = compute_bounding_box(segment.compute_boxes(self._browser.image_px)).centre
            box = Box.from_centre(*centre_px, bitmap.size_px)
            entry["bitmap"] = {"id": bitmap.id} | box._asdict()
        return entry


def _compile_controls(controls: Controls | None, image_boxes: list[Box]) -> Json | None:
    if controls is None:
        return None
    boxes = image_boxes if controls.kind == "images" else []
    return controls._asdict() | {"boxes": [box._asdict() for box in boxes]}
