"""Decide whether a participant's display can run a protocol, and at what size."""

from functools import partial

from psychexp.errors import UserError
from psychexp.experiment.durations import check_durations
from psychexp.experiment.image_size import DisplayedSize, compute_displayed_size
from psychexp.experiment.web.messages import MAX_TRIAL_FRAMES, DisplayReport, RequestError
from psychexp.experiment.web.settings import OnlineSettings
from psychexp.protocol.display_requirements import compute_required_extent
from psychexp.protocol.inputs import list_trial_keys
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.rendering.settings import RigSettings
from psychexp.sessions.header import BrowserMetadata
from psychexp.stimuli.sets import StimulusSet

MAX_TIMER_STEP_MS = 2.5  # browsers step by 1 ms or less, unless they resist fingerprinting
MIN_REFRESH_HZ = 20


def is_card_required(protocol: ProtocolSettings, settings: OnlineSettings) -> bool:
    """Return whether participants must measure their display with a bank card."""
    appearance = protocol.appearance
    return bool(appearance.width_deg or appearance.face_width_deg or settings.measure_card)


def accept_display(
    report: DisplayReport,
    page_id: str,
    protocol: ProtocolSettings,
    stimuli: StimulusSet,
    settings: OnlineSettings,
) -> BrowserMetadata:
    """Return the metadata of a display that can run `protocol`, or raise `RequestError`."""
    key_names = list_trial_keys(protocol)
    codes = {code for _, code in report.keys.values()}
    if set(report.keys) != set(key_names) or len(codes) < len(key_names):
        raise RequestError(
            400, detail=f"display.keys needs a distinct code for each of {key_names}"
        )
    if is_card_required(protocol, settings) != bool(report.px_per_cm):
        raise RequestError(400, detail="display.px_per_cm goes with the card measurement alone")
    _require_timing(report, protocol)
    pixel_scale, size = _fit_images(report, protocol, stimuli, settings.distance_cm)
    return BrowserMetadata(
        **report.model_dump(exclude={"frame_ms"}),
        page_id=page_id,
        pixel_scale=pixel_scale,
        refresh_hz=round(1000 / report.frame_ms, 3),
        image_px=size.image_px,
        distance_cm=settings.distance_cm if report.px_per_cm else None,
        width_deg=size.width_deg,
        face_width_deg=size.face_width_deg,
    )


def _require_timing(report: DisplayReport, protocol: ProtocolSettings) -> None:
    """Raise `RequestError` unless the browser can give the durations, and time the responses."""
    if report.timer_step_ms > MAX_TIMER_STEP_MS:
        detail = (
            f"The timer steps by {report.timer_step_ms:g} ms; the limit is {MAX_TIMER_STEP_MS}."
        )
        raise RequestError(403, "coarse_timer", detail)
    frame_s = report.frame_ms / 1000
    if 1 / frame_s < MIN_REFRESH_HZ:
        detail = f"The display gives {1 / frame_s:.1f} Hz; the minimum is {MIN_REFRESH_HZ}."
        raise RequestError(403, "refresh_rate", detail)
    check = check_durations(protocol, frame_s)
    if not check.passed:
        raise RequestError(403, "refresh_rate", f"At {1 / frame_s:.1f} Hz: {check.remedy}")
    longest_s = max(entry.duration_s + entry.jitter_ms / 1000 for entry in protocol.all_segments)
    if longest_s / frame_s > MAX_TRIAL_FRAMES:
        detail = f"A segment of {longest_s:g} s exceeds the limit of {MAX_TRIAL_FRAMES:,} frames."
        raise RequestError(403, "refresh_rate", detail)


def _fit_images(
    report: DisplayReport, protocol: ProtocolSettings, stimuli: StimulusSet, distance_cm: float
) -> tuple[int, DisplayedSize]:
    """Return the whole number of device pixels for each stimulus pixel, and the images' size.

    The number is the one nearest to the pixel ratio at which the stimuli fit the window.
    """
    width_px, height_px = report.window_px
    geometry = RigSettings()
    if report.px_per_cm:
        geometry = RigSettings(width_cm=width_px / report.px_per_cm, distance_cm=distance_cm)
    compute_extent = partial(compute_required_extent, protocol)
    for scale in range(max(round(report.pixel_ratio), 1), 0, -1):
        window_px = (width_px // scale, height_px // scale)
        try:
            size = compute_displayed_size(
                protocol.appearance, stimuli, geometry, window_px[0], window_px, compute_extent
            )
        except UserError as error:
            detail = str(error)
        else:
            return scale, size
    raise RequestError(403, "small_window", detail)
