"""The procedure for the methods, from the protocol that each session recorded."""

from collections import Counter
from collections.abc import Iterator

from psychexp.formatting import join_with_conjunction
from psychexp.protocol.factors import enumerate_cells
from psychexp.protocol.segments import find_rt_start_index
from psychexp.protocol.settings.schema import ProtocolSettings, describe_rt_start
from psychexp.protocol.trial_noise import AVERAGE_IMAGE
from psychexp.report.methods.protocol_text import (
    describe_block_start,
    describe_factors,
    describe_trial,
)
from psychexp.report.methods.response_text import (
    describe_confidence,
    describe_key_assignments,
    describe_response,
)
from psychexp.report.section import format_count, format_range
from psychexp.sessions.header import Header


def describe_procedure(headers: list[Header]) -> Iterator[str]:
    """Yield the procedure of the sessions. Each distinct procedure is described in full."""
    has_online = any(header.browser for header in headers)
    descriptions = Counter(
        tuple(_describe_session(header.protocol, has_online))
        for header in headers
        if header.protocol
    )
    for description, session_count in descriptions.items():
        if session_count < len(headers):
            yield f"The procedure of {format_count(session_count, 'session')} was as follows."
        yield from description
    yield from describe_key_assignments(headers)
    session_counts = Counter(header.subject for header in headers).values()
    if max(session_counts, default=0) > 1 and not any(header.pooled for header in headers):
        yield f"For each subject, {format_range(session_counts)} sessions were recorded."


def _describe_session(protocol: ProtocolSettings, has_online: bool) -> Iterator[str]:
    """Yield the forms of a session under `protocol`, and each of its phases.

    With `has_online`, the text says only what also holds in a browser.
    """
    yield from _describe_forms(protocol, "before", has_online)
    if not protocol.phases:
        yield from _describe_phase(protocol, "each session", has_online)
    else:
        yield _describe_phase_order(protocol)
    for phase in protocol.phases:
        yield from _describe_phase(phase, f"the phase “{phase.name}”", has_online)
    yield from _describe_forms(protocol, "after", has_online)


def _describe_forms(protocol: ProtocolSettings, when: str, has_online: bool) -> Iterator[str]:
    """Yield what subjects read and answered "before" the first trial, or "after" the last."""
    clauses = []
    if protocol.consent and when == "before":
        clauses.append("gave consent on the screen")
    if names := [question.name for question in protocol.questions if question.when == when]:
        verb = "answered questions" if has_online else "typed answers"
        clauses.append(f"{verb} on {join_with_conjunction(names)}")
    if protocol.text.debriefing and when == "after":
        clauses.append("read a debriefing")
    if clauses:
        opening = "Before the first trial" if when == "before" else "After the last trial"
        yield f"{opening}, subjects {join_with_conjunction(clauses)}."


def _describe_phase_order(protocol: ProtocolSettings) -> str:
    names = join_with_conjunction(f"“{phase.name}”" for phase in protocol.phases)
    if not protocol.counterbalanced_phases:
        return f"Each session consisted of the phases {names}, in that order."
    varying_names = join_with_conjunction(f"“{name}”" for name in protocol.counterbalanced_phases)
    return (
        f"Each session consisted of the phases {names}. The order of {varying_names} followed a"
        " balanced Latin square across subjects."
    )


def _describe_phase(protocol: ProtocolSettings, noun: str, has_online: bool) -> Iterator[str]:
    """Yield the design, the course of a trial and the responses of the phase called `noun`."""
    blocked_cells = enumerate_cells(factor for factor in protocol.factors if factor.blocked)
    block_count = protocol.trials.blocks * len(blocked_cells)
    yield f"{_describe_practice(protocol)}, {noun} {_describe_test(protocol, block_count)}."
    yield from _describe_sampling(protocol)
    yield _describe_breaks(protocol, block_count)
    if protocol.trials.sessions > 1:
        yield (
            f"The design specified {protocol.trials.sessions} sessions, with the same images and"
            " response keys."
        )
    yield from describe_factors(protocol)
    if schedule_description := protocol.schedule.describe():
        yield schedule_description
    yield from describe_block_start(protocol)
    yield describe_trial(protocol)
    yield describe_response(protocol)
    yield from _describe_response_window(protocol, has_online)
    if protocol.confidence_level_count > 1:
        yield describe_confidence(protocol)
    if protocol.response.kind != "rating":
        yield _describe_feedback(protocol)


def _describe_sampling(protocol: ProtocolSettings) -> Iterator[str]:
    """Yield the categories' frequencies if they differ, and any images of an earlier phase."""
    trials = protocol.trials
    if trials.frequencies and not trials.table:
        weights = protocol.category_weights
        ratio = ":".join(map(str, weights.values()))
        yield (
            f"The categories {join_with_conjunction(weights)} were presented in the ratio {ratio}."
        )
    if trials.reuse:
        yield f"The images included those of the phase “{trials.reuse}”, and any others were new."


def _describe_practice(protocol: ProtocolSettings) -> str:
    """Return the opening phrase of the sentence on a session's trials."""
    if not protocol.trials.practice:
        return "With no practice"
    phrase = f"After {format_count(protocol.trials.practice, 'practice trial')}"
    may_share_images = protocol.schedule.trials_per_cell or protocol.trials.table
    return phrase if may_share_images or protocol.has_fixed_display else f"{phrase} on other images"


def _describe_test(protocol: ProtocolSettings, block_count: int) -> str:
    """Return a predicate on the numbers of test trials, images and blocks."""
    trials = protocol.trials
    if protocol.schedule.is_adaptive:
        clause = f"comprised {format_count(protocol.test_trial_count, 'test trial')}"
        return f"{clause} in {block_count} blocks" if block_count > 1 else clause
    if protocol.has_fixed_display:
        clause = f"comprised {format_count(protocol.test_trial_count, 'test trial')}"
        if block_count > 1:
            clause += f" in {block_count} blocks"
        return f"{clause}, each with {_describe_base_images(protocol)} as the base for its noise"
    repeats = "once" if trials.repeats == 1 else f"{trials.repeats} times"
    order = "random order" if trials.shuffle else "the table's order"
    items = format_count(trials.faces, "image")
    if trials.table:
        items = f"{format_count(trials.faces, 'row')} of a trial table"
    if trials.table and any(not factor.between for factor in protocol.factors):
        repeats += " in every cell,"
    else:
        repeats += " each"
    images = f"{items} {repeats} in {order}"
    has_blocked_factor = block_count > trials.blocks
    if has_blocked_factor:
        cycles = f", in each of {trials.blocks} cycles" if trials.blocks > 1 else ""
        return f"presented {images}{cycles}, in {block_count} blocks"
    if block_count > 1:
        qualifier = "up to " if protocol.schedule.learning_criterion else ""
        return (
            f"comprised {qualifier}{block_count} blocks, each of which presented the same {images}"
        )
    return f"presented {images}"


def _describe_base_images(protocol: ProtocolSettings) -> str:
    return join_with_conjunction(
        "the average of the set's images" if name == AVERAGE_IMAGE else f"the image “{name}”"
        for name in dict.fromkeys(protocol.envelope.images)
    )


def _describe_breaks(protocol: ProtocolSettings, block_count: int) -> str:
    """Return the sentence on when the test had breaks."""
    phrases = []
    if block_count > 1:
        phrases.append("between blocks")
    if 0 < protocol.trials.break_every < protocol.test_trial_count:
        phrases.append(f"after every {format_count(protocol.trials.break_every, 'test trial')}")
    if not phrases:
        return "There were no breaks during the test trials."
    return f"Self-paced breaks were given {join_with_conjunction(phrases)}."


def _describe_response_window(protocol: ProtocolSettings, has_online: bool) -> Iterator[str]:
    """Yield the start of the RT, the deadline, and the prompt if it can appear before that."""
    segments = protocol.trial_segments
    deadline_ms = protocol.trials.deadline_ms
    is_go_no_go = protocol.response.kind == "go-no-go"
    event = "the key press"
    if protocol.response.device == "mouse":
        event = "the click" if has_online else "the click, which was timed to the next frame"
    yield (
        f"Response time (RT) was measured from the first frame of {describe_rt_start(protocol)} to"
        f" {event}."
    )
    if deadline_ms:
        starts_after_target = any(segment.starts_rt for segment in segments)
        onset = "that frame" if starts_after_target else "the image's onset"
        sentence = f"The response deadline was {deadline_ms:g} ms from {onset}"
        if protocol.text.too_slow.strip() and not is_go_no_go:
            sentence += (
                ", and a missed response was followed by a message for"
                f" {protocol.trials.feedback_ms:g} ms"
            )
        yield f"{sentence}."
    else:
        yield "There was no response deadline."
    blank_end_ms = 1000 * sum(
        segment.duration_s for segment in segments[find_rt_start_index(segments) :]
    )
    outlasts_blank = not deadline_ms or deadline_ms > blank_end_ms
    is_prompted = protocol.response.device == "keys" and not is_go_no_go
    if outlasts_blank and is_prompted and protocol.text.category_prompt.strip():
        yield "If no response had been made by the end of the blank, a response prompt appeared."


def _describe_feedback(protocol: ProtocolSettings) -> str:
    """Return the sentence on which trials had accuracy feedback, and for how long."""
    trials = protocol.trials
    if not trials.feedback or (trials.feedback is not True and trials.practice == 0):
        return "No accuracy feedback was given."
    scope = "Each" if trials.feedback is True else "During practice only, each"
    is_labelled = protocol.task.is_classification
    event = (
        "response to an image with a true label" if is_labelled else "trial with a correct answer"
    )
    sentence = f"{scope} {event} was followed by feedback for {trials.feedback_ms:g} ms"
    if trials.immediate_feedback:
        sentence += ", which replaced the remainder of the trial"
    return f"{sentence}."
