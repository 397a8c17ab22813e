"""The table of the classification images' scores, and the names of their files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from psychexp.files.text import compute_sha256
from psychexp.stats.classification_images.estimation import (
    MIN_SUBJECTS_TO_GENERALIZE,
    ClassificationImages,
)
from psychexp.stats.classification_images.intervals import compute_margin
from psychexp.stats.classification_images.permutation import ALPHA
from psychexp.stats.classification_images.trials import SubjectTrials

GROUP = "group"
SUBJECT_MEAN = "mean of subjects"
SUBJECT = "subject"
_MAX_NAME_LENGTH = 40
# The group's file, and the names that Windows reserves for devices.
_RESERVED_NAME_PATTERN = rf"{GROUP}|con|prn|aux|nul|(com|lpt)\d"


def get_file_name(subject: str) -> str:
    """Return SUBJECT.npy, or if that is unsafe or reserved, a name with a digest of `subject`."""
    stem = re.sub(r"[^A-Za-z0-9_-]|^-", "_", subject)[:_MAX_NAME_LENGTH]
    if stem == subject and not re.fullmatch(_RESERVED_NAME_PATTERN, stem, re.IGNORECASE):
        return f"{stem}.npy"
    return f"sub-{stem}.{compute_sha256(subject.encode())[:8]}.npy"


def tabulate_scores(
    subjects: Mapping[str, SubjectTrials],
    subject_images: Sequence[ClassificationImages],
    group_images: ClassificationImages,
) -> pd.DataFrame:
    """Return a row for the group's model, for the mean of the subjects' own, and for each."""
    all_trials = list(subjects.values())
    group_row = {"level": GROUP, "subject": "", "file": f"{GROUP}.npy"}
    mean_row = {"level": SUBJECT_MEAN, "subject": "", "file": ""}
    rows = [
        group_row | _score_images(all_trials, [group_images]) | _describe_fit(group_images),
        mean_row | _score_images(all_trials, subject_images),
    ]
    for (subject, trials), images in zip(subjects.items(), subject_images, strict=True):
        row = {"level": SUBJECT, "subject": subject, "file": get_file_name(subject)}
        rows.append(row | _score_images([trials], [images]) | _describe_fit(images))
    return pd.DataFrame(rows)


def _score_images(
    subjects: Sequence[SubjectTrials], images: Sequence[ClassificationImages]
) -> dict[str, Any]:
    """Return the reliability and accuracy of `images`, which together predict all `subjects`."""
    displays = np.concatenate([subject.displays for subject in subjects])
    subject_indices = np.repeat(np.arange(len(subjects)), list(map(len, subjects)))
    if len(subjects) < MIN_SUBJECTS_TO_GENERALIZE:
        subject_indices[:] = 0  # the intervals describe these subjects only
    row = {"trials": len(displays), "chance": 1 / subjects[0].alternative_count}
    scores = {}
    for name in ("glm", "average"):
        estimates = [getattr(entry, name) for entry in images]
        row[f"{name}_split_half"] = pd.Series([item.split_half for item in estimates]).mean()
        scores[name] = np.concatenate([estimate.is_correct for estimate in estimates])
    scores["difference"] = scores["glm"] - scores["average"]
    for name, values in scores.items():
        mean = values.mean()
        margin = compute_margin(values, displays, subject_indices)
        is_difference = name == "difference"
        row[name if is_difference else f"{name}_accuracy"] = mean
        row[f"{name}_low"] = max(mean - margin, -1 if is_difference else 0)
        row[f"{name}_high"] = min(mean + margin, 1)
    return row


def _describe_fit(images: ClassificationImages) -> dict[str, Any]:
    """Return the columns on the GLM's prior and on the map."""
    exponent, logit_sd = images.prior
    row = {"prior_exponent": exponent, "prior_sd": logit_sd, "p": np.nan, "region_share": np.nan}
    if images.pixel_map:
        row["p"] = images.pixel_map.p.min()
        row["region_share"] = (images.pixel_map.p <= ALPHA).mean()
    return row
