"""Describe the columns whose meaning depends on the task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psychexp.protocol.settings.responses import RatingScale
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import GO, MAX_CATEGORIES, NO_GO, STIMULUS_CATEGORY, Task

Entries = dict[str, dict[str, Any]]  # sidecar entries by column name


def describe_trial(task: Task) -> str:
    """Return what a subject did on a trial of `task`, as a predicate in the past tense."""
    if task.scale:
        return "gave a rating from {:g} to {:g}".format(*task.scale)
    if task.kind == "choice":
        return "chose one of the displayed images"
    if task.kind == "go-no-go":
        return "responded to the image, or withheld the response"
    if not task.is_classification:
        return f"answered {' or '.join(task.options)}"
    category_count = "two" if len(task.options) == 2 else len(task.options)
    return f"put one image into one of {category_count} categories"


def describe_task_columns(task: Task, protocols: Sequence[ProtocolSettings]) -> Entries:
    """Return the entries of the response, the label and the confidence.

    `protocols` are those of the phases that have `task`. An imported session has none.
    """
    entries = _describe_responses(task)
    scales = {
        protocol.name: protocol.response
        for protocol in protocols
        if protocol.response.kind == "rating"
    }
    if len({scale.labels for scale in scales.values()}) == 1:
        scales = {"": next(iter(scales.values()))}
    for phase_name, rating_scale in scales.items():
        _add_anchors(entries["response"], rating_scale, phase_name)
    confidence_scales = {protocol.confidence for protocol in protocols}
    scale = confidence_scales.pop() if len(confidence_scales) == 1 else None
    if scale:
        entries["confidence"] = _describe_scale("Confidence rating", scale.minimum, scale.maximum)
        _add_anchors(entries["confidence"], scale, "")
    return entries


def _describe_responses(task: Task) -> Entries:
    """Return the entries of `response` and `label`, and of the image's category under go/no-go."""
    if task.scale:
        return {
            "response": _describe_scale("The rating", *task.scale),
            "label": {"Description": "Always n/a, since no rating is correct"},
        }
    if task.kind == "choice":
        return {
            "response": {"Description": "The id of the chosen image, among those in stimulus"},
            "label": {"Description": "The id of the correct image; n/a if none is correct"},
        }
    if task.kind == "go-no-go":
        levels = {GO: "A response", NO_GO: "No response, and so no response time"}
        return {
            "response": {"Description": "Whether the subject responded", "Levels": levels},
            "label": {"Description": "Whether a response was correct", "Levels": levels},
            STIMULUS_CATEGORY: {"Description": "The image's category"},
        }
    descriptions = {"response": "The category chosen", "label": "The image's true category"}
    noun = "category"
    if not task.is_classification:
        descriptions = {"response": "The answer given", "label": "The correct answer"}
        noun = "answer"
    levels = {option: f"The {noun} {option}" for option in task.options}
    return {name: {"Description": text, "Levels": levels} for name, text in descriptions.items()}


def _describe_scale(subject: str, minimum: float, maximum: float) -> dict[str, Any]:
    description = f"{subject}, from {minimum:g} to {maximum:g}"
    return {"Description": description, "Minimum": minimum, "Maximum": maximum}


def _add_anchors(entry: dict[str, Any], scale: RatingScale, phase_name: str) -> None:
    """Add the labels of `scale` to `entry` in place, also as levels if it is a short scale."""
    if not scale.labels:
        return
    positions = np.linspace(scale.minimum, scale.maximum, len(scale.labels))
    anchors = {
        f"{position:.4g}": text for position, text in zip(positions, scale.labels, strict=True)
    }
    anchor_list = "; ".join(f"{position} = {text}" for position, text in anchors.items())
    heading = f"Anchors in {phase_name}" if phase_name else "Anchors"
    entry["Description"] += f". {heading}: {anchor_list}"
    if len(scale.points) <= MAX_CATEGORIES and not phase_name:
        entry["Levels"] = {point: anchors.get(point, point) for point in map(str, scale.points)}
