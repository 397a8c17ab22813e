"""The methods and their citations, with the sentences on subjects, stimuli and display."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pandas as pd

from psychexp.analysis.data.online import SESSIONS
from psychexp.analysis.data.task_datasets import list_phase_protocols
from psychexp.analysis.data.transformed_stimuli import get_recorded_transforms
from psychexp.analysis.data.trials import SUBJECTS, TRIALS
from psychexp.analysis.registry import BEHAVIOUR_PART
from psychexp.analysis.results import Results
from psychexp.analysis.task_types import SameDifferentTask
from psychexp.formatting import format_list, join_with_conjunction
from psychexp.observers.observer import GUESS_OBSERVER_NAME
from psychexp.protocol.participant_fields import is_age_field, parse_age_years
from psychexp.protocol.settings.effects import describe_effects
from psychexp.rendering.transforms import ImageTransform
from psychexp.report.methods.analysis_text import (
    describe_analyses,
    describe_exclusions,
    describe_software,
)
from psychexp.report.methods.online_text import describe_online_presentation, describe_online_sample
from psychexp.report.methods.procedure import describe_procedure
from psychexp.report.section import ReportSection, format_count, format_range
from psychexp.sessions.header import Header, RigMetadata
from psychexp.sessions.online import ONLINE_ORIGIN
from psychexp.stimuli.names import MAX_CONDITION_LEVELS, normalize_case
from psychexp.stimuli.sets import StimulusSet

MAX_PARAGRAPH_WORDS = 180
QUEST_CITATION = (
    "Watson, A. B. (2017). QUEST+: A general multidimensional Bayesian adaptive psychometric"
    " method. Journal of Vision, 17(3), 10. https://doi.org/10.1167/17.3.10"
)
DETECTION_CITATION = (
    "Macmillan, N. A. & Creelman, C. D. (2005). Detection Theory: A User's Guide (2nd ed.)."
    " Lawrence Erlbaum."
)
PSYCHOPY_CITATION = (
    "Peirce, J., Gray, J. R., Simpson, S., MacAskill, M., Höchenberger, R., Sogo, H., Kastman, E."
    " & Lindeløv, J. K. (2019). PsychoPy2: experiments in behavior made easy. Behavior Research"
    " Methods, 51(1), 195–203. https://doi.org/10.3758/s13428-018-01193-y"
)
_OUTPUT_MODE_DESCRIPTIONS = {
    "dithered": "8-bit output with noisy-bit dithering",
    "8-bit": "8-bit output",
    "mono++": "Mono++ output",
}


def compose_methods(
    sections: Sequence[ReportSection],
    results: Results,
    headers: list[Header],
    stimuli: StimulusSet | None,
) -> dict[str, list[str]]:
    """Return the paragraphs by heading, from what the sessions recorded and what was computed."""
    headers = _drop_empty_online_sessions(results, headers)
    model_sentences = [
        *_describe_training_set(results, stimuli),
        *_describe_transforms(results, headers),
    ]
    topics_by_heading: dict[str, list[Iterable[str]]] = {
        "Participants": [_describe_subjects(results, headers)],
        "Stimuli": [_describe_stimuli(stimuli)],
        "Apparatus": [
            _describe_display(results, headers, stimuli),
            describe_online_presentation(results, headers),
        ],
        "Procedure": [describe_procedure(headers)],
        "Exclusions": [describe_exclusions(results)],
        "Analysis": [
            *describe_analyses(sections, results),
            model_sentences,
            [describe_software(results)],
        ],
    }
    paragraphs_by_heading = {}
    for heading, topics in topics_by_heading.items():
        paragraphs = [paragraph for topic in topics for paragraph in _form_paragraphs(topic)]
        paragraphs_by_heading[heading] = paragraphs or [_describe_missing_record(results)]
    return paragraphs_by_heading


def _form_paragraphs(sentences: Iterable[str]) -> list[str]:
    """Join `sentences` into paragraphs of up to `MAX_PARAGRAPH_WORDS`."""
    paragraphs: list[str] = []
    for sentence in sentences:
        if paragraphs and len(f"{paragraphs[-1]} {sentence}".split()) <= MAX_PARAGRAPH_WORDS:
            paragraphs[-1] += f" {sentence}"
        else:
            paragraphs.append(sentence)
    return paragraphs


def _describe_missing_record(results: Results) -> str:
    if results.summary["simulated"]:
        return "None, since the observers were simulated."
    return "The data have no record of this. Add it from your own notes."


def list_citations(
    sections: Sequence[ReportSection],
    results: Results,
    headers: list[Header],
    stimuli: StimulusSet | None,
) -> list[str]:
    """Return the references for the analyses, schedule, software and images that were used."""
    section_citations = (
        text for section in sections for output, text in section.citations if output in results
    )
    citations = list(dict.fromkeys(section_citations))
    if any(protocol.schedule.kind == "quest" for protocol in list_phase_protocols(headers)):
        citations.append(QUEST_CITATION)
    if isinstance(results.task, SameDifferentTask):
        citations.append(DETECTION_CITATION)
    if any(header.rig for header in headers):
        citations.append(PSYCHOPY_CITATION)
    if stimuli and stimuli.metadata.credit:
        citations.append(stimuli.metadata.credit)
    return citations


def _drop_empty_online_sessions(results: Results, headers: list[Header]) -> list[Header]:
    """Return `headers` without those of the online sessions that have no trial."""
    if SESSIONS not in results:
        return headers
    sessions = results[SESSIONS]
    empty_sessions = sessions[(sessions.origin == ONLINE_ORIGIN) & (sessions.trials == 0)]
    empty_keys = set(zip(empty_sessions.subject, empty_sessions.session, strict=True))
    return [header for header in headers if (header.subject, header.session) not in empty_keys]


def _describe_subjects(results: Results, headers: list[Header]) -> Iterator[str]:
    """Yield the number of subjects, their fields, and any simulation or import of their trials."""
    summary = results.summary
    if summary["pooled"]:
        subjects = "Participants, pooled without ids,"
    elif "online" in summary:  # where many who begin never reach a trial
        subjects = format_count(results[TRIALS].subject.nunique(), "participant")
    else:
        noun = "simulated observer" if summary["simulated"] else "participant"
        subjects = format_count(len(results[SUBJECTS]), noun)
    yield f"{subjects} {_describe_task(results)}."
    yield from describe_online_sample(results)
    yield from _describe_participant_fields(results)
    yield from _describe_observers(headers)
    source_hashes = {header.source.sha256 for header in headers if header.source}
    if source_hashes:
        files = format_count(len(source_hashes), "file")
        yield f"Trials were imported from {files}, with no record of the display."


def _describe_task(results: Results) -> str:
    """Return a predicate that says what the subjects did in the phases that were analysed."""
    task = results.task
    options = [f"“{option}”" for option in task.options]
    if task.is_classification:
        predicate = f"classified stimuli into {join_with_conjunction(options)}"
    elif task.scale:
        predicate = "rated stimuli from {:g} to {:g}".format(*task.scale)
    elif task.kind == "go-no-go":
        predicate = "responded to some stimuli and withheld the response to others"
    elif task.kind == "choice":
        predicate = "chose one of the displayed images"
    else:
        predicate = f"responded {join_with_conjunction(options, 'or')}"
    if phase_names := [f"“{name}”" for name in results.summary["phase_names"]]:
        noun = "phases" if len(phase_names) > 1 else "phase"
        return f"{predicate} in the {noun} {join_with_conjunction(phase_names)}"
    return predicate


def _describe_participant_fields(results: Results) -> Iterator[str]:
    """Summarise each field of the included subjects, unless its values could identify them."""
    subjects = results[SUBJECTS].query("not excluded")
    for name in results.participant_columns:
        texts = subjects[name][subjects[name] != ""]
        counts = pd.Series(normalize_case(texts), dtype=object).value_counts()
        parse = parse_age_years if is_age_field(name) else partial(pd.to_numeric, errors="coerce")
        numbers = texts.map(parse).astype(float).dropna()
        is_continuous = len(numbers) == len(texts) and len(counts) > MAX_CONDITION_LEVELS
        if (is_age_field(name) or is_continuous) and len(numbers) > 2:
            yield (
                f"The mean {name} of the {len(numbers)} included participants who gave it was"
                f" {numbers.mean():.1f} (SD {numbers.std():.1f})."
            )
        elif 0 < len(counts) <= MAX_CONDITION_LEVELS and counts.max() > 1:
            repeated_counts = counts[counts > 1]
            levels = [f"{level} ({count})" for level, count in repeated_counts.items()]
            other_count = len(subjects) - repeated_counts.sum()
            if other_count > 0:
                levels.append(f"other or not given ({other_count})")
            yield f"Among those included, {name} was {join_with_conjunction(levels, 'or')}."


def _describe_observers(headers: list[Header]) -> Iterator[str]:
    """Yield the simulated observers' decision rules, and the effects that were injected."""
    rule_counts = Counter(header.observer.candidate_name for header in headers if header.observer)
    if rule_counts:
        rules = format_list(f"{rule} ({count})" for rule, count in rule_counts.items())
        yield f"The observers' decision rule was {rules}."
    if any(getattr(header.observer, "answer_bonus", 0) for header in headers):
        yield (
            "To reach human accuracy, observers received additional evidence for the correct"
            " answer."
        )
    effect_settings = [
        header.protocol.simulated
        for header in headers
        if header.protocol and header.observer and header.observer.rule != GUESS_OBSERVER_NAME
    ]
    sentences = (text for effects in effect_settings for text in describe_effects(effects))
    yield from dict.fromkeys(sentences)


def _describe_stimuli(stimuli: StimulusSet | None) -> Iterator[str]:
    """Yield the size of the stimulus set, and how its images were blended and equated."""
    if not stimuli:
        return
    metadata = stimuli.metadata
    height_px, width_px = stimuli.pixels.shape[1:]
    kind = f"synthetic {metadata.colour_mode}" if metadata.synthetic else metadata.colour_mode
    yield (
        f"The stimulus set comprised {len(stimuli)} {kind} images of {width_px} × {height_px}"
        " pixels."
    )
    if metadata.blend:
        endpoints = (
            "pairs of faces" if metadata.blend == "pairs" else "the categories' average faces"
        )
        levels = stimuli.manifest.level
        yield (
            f"They were blends between {endpoints} (levels 0 and 1), warped in shape and mixed in"
            f" linear light, at {levels.nunique()} levels from {levels.min():g} to"
            f" {levels.max():g}."
        )
    if metadata.padded:
        yield "Smaller images were padded to that size with the background, and not rescaled."
    masking = "masked and equated in area"
    if metadata.hair_kept:
        masking = "shown with hair and backdrop in a circular aperture"
    if metadata.luminance_kept:
        yield f"They were {masking}. Their luminance was not equated."
    elif metadata.hair_kept:
        measures = "mean luminance and RMS contrast" if metadata.rms_contrast else "mean luminance"
        yield f"They were {masking}, over which they were equated in {measures}."
    elif metadata.rms_contrast:
        yield (
            "They were masked and equated in area, mean luminance and RMS contrast"
            f" ({metadata.rms_contrast:.2f})."
        )
    elif metadata.blend:
        yield "They were masked and equated in area and mean luminance."
    elif metadata.contrast_scale:
        yield (
            "They were masked and equated in area and mean luminance, at"
            f" {metadata.contrast_scale:.0%} of their original contrast."
        )
    if metadata.rolled_off:
        yield "Highlights were rolled off smoothly, with one tone curve for all images."


def _has_binary_view(results: Results) -> bool:
    """Return whether the two-category analyses apply, to all trials or to a pair of categories."""
    return results.task.is_binary_classification or "pair" in results.summary


def _describe_training_set(results: Results, stimuli: StimulusSet | None) -> Iterator[str]:
    """Yield a sentence if the decision rules were trained on a separate stimulus set."""
    training_set = results.summary.get("training_set")
    if not (training_set and _has_binary_view(results)):
        return
    is_configured = bool(results.summary["settings"]["comparison"].get("training_set"))
    if not is_configured and stimuli and stimuli.metadata.blend:
        yield (
            f"The decision rules were trained on the {training_set['labelled']} labelled images of"
            " the set that the blends were made from."
        )
    else:
        yield (
            f"The decision rules were trained on a separate set of {training_set['labelled']}"
            f" labelled images, which had {training_set['shared_identities'] or 'none'} of the"
            " study's identities."
        )


def _describe_transforms(results: Results, headers: list[Header]) -> Iterator[str]:
    """Yield a sentence if image models were fitted to a study that transforms its images."""
    has_transforms = bool(get_recorded_transforms(headers) - {ImageTransform()})
    has_image_models = bool(set(results.summary["settings"]["parts"]) - {BEHAVIOUR_PART})
    if has_transforms and has_image_models and _has_binary_view(results):
        yield (
            "The models received each image as it was presented, within the frame of the"
            " untransformed image and projected into the space of the untransformed images. Models"
            " were compared separately for each image transformation, with rules trained on"
            " untransformed images alone."
        )


def _describe_display(
    results: Results, headers: list[Header], stimuli: StimulusSet | None
) -> Iterator[str]:
    """Yield the software, calibration, geometry and timing of the sessions run on a display."""
    rig_headers = [header for header in headers if header.rig]
    rigs = [header.rig for header in headers if header.rig]
    if not rigs:
        return
    versions = sorted({header.software.get("psychopy-lib", "") for header in rig_headers})
    refresh_rates_hz = [rig.refresh_hz for rig in rigs if rig.refresh_hz]
    refresh = "without vertical sync"
    if len(refresh_rates_hz) == len(rigs):
        refresh = f"at a measured {format_range(refresh_rates_hz, '.1f')} Hz"
    modes = sorted({_OUTPUT_MODE_DESCRIPTIONS[rig.mode] for rig in rigs})
    software = f"PsychoPy {format_list(versions)}"
    if "online" in results.summary:
        software = f"In the lab ({format_count(len(rigs), 'session')}), {software}"
    yield f"{software} presented the images {refresh}, with {format_list(modes)}."
    yield from _describe_calibration(rigs)
    contrast_percentages = [
        100 * header.protocol.appearance.contrast for header in rig_headers if header.protocol
    ]
    if min(contrast_percentages, default=100) < 100:
        yield (
            f"All stimuli were presented at {format_range(contrast_percentages)}% of their"
            " original contrast."
        )
    yield from _describe_geometry(rigs, stimuli)
    yield from _describe_timing(results[TRIALS])


def _describe_calibration(rigs: list[RigMetadata]) -> Iterator[str]:
    """Yield a sentence for each kind of calibration. `rigs` has an entry for each session."""
    calibrated_rigs = [rig for rig in rigs if rig.calibration]
    assumed_srgb = [rig for rig in rigs if rig.is_srgb_assumed]
    uncalibrated_rigs = [rig for rig in rigs if not (rig.calibration or rig.is_srgb_assumed)]
    for group, sentence in (
        (calibrated_rigs, "The display was linearised from photometer readings"),
        (assumed_srgb, "The display was not measured, and was assumed to follow sRGB"),
        (uncalibrated_rigs, "The display was not calibrated"),
    ):
        if not group:
            continue
        if len(group) < len(rigs):
            sentence += f" in {format_count(len(group), 'session')}"
        means_cd_m2 = [rig.mean_cd_m2 for rig in group if rig.mean_cd_m2]
        if means_cd_m2:
            sentence += f", at a mean of {format_range(means_cd_m2, '.1f')} cd/m²"
        yield f"{sentence}."


def _describe_geometry(rigs: list[RigMetadata], stimuli: StimulusSet | None) -> Iterator[str]:
    """Yield the images' visual angle and viewing distance, if every session recorded them."""
    image_widths_deg = [rig.width_deg for rig in rigs if rig.width_deg]
    if len(image_widths_deg) < len(rigs):
        return
    sentence = f"Images were {format_range(image_widths_deg, '.1f')}° wide"
    face_widths_deg = list(filter(None, (get_face_width_deg(rig, stimuli) for rig in rigs)))
    if face_widths_deg:
        sentence += f" and the median face in them {format_range(face_widths_deg, '.1f')}°"
    distances_cm = [rig.settings.distance_cm or 0 for rig in rigs]
    yield f"{sentence}, at a viewing distance of {format_range(distances_cm)} cm."


def get_face_width_deg(rig: RigMetadata, stimuli: StimulusSet | None) -> float | None:
    """Return the recorded face width, or else derive it from the recorded image width."""
    if rig.face_width_deg or not (stimuli and rig.width_deg):
        return rig.face_width_deg
    half_width_tangent = math.tan(math.radians(rig.width_deg) / 2) * stimuli.face_width_fraction
    return math.degrees(2 * math.atan(half_width_tangent))


def _describe_timing(trials: pd.DataFrame) -> Iterator[str]:
    """Yield the measured durations and dropped frames of the trials that people performed."""
    trials = trials[trials.origin == "person"]
    if trials.empty:
        return
    drop_counts = trials.dropped_frames.dropna()
    clauses = []
    if len(drop_counts):
        clauses.append(
            f"{(drop_counts > 0).sum()} of {len(drop_counts)} trials had a dropped frame"
        )
    if unmeasured_count := len(trials) - len(drop_counts):
        unmeasured_text = format_count(unmeasured_count, "trial")
        clauses.append(f"dropped frames could not be counted on {unmeasured_text}")
    durations_ms = format_range(1000 * trials.duration)
    yield f"Measured durations were {durations_ms} ms, and {'; '.join(clauses)}."
