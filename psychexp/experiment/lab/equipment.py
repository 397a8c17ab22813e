"""Open the lab's equipment for a study, and run the preflight checks on it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

from psychexp.experiment import preflight
from psychexp.experiment.durations import check_durations
from psychexp.experiment.image_size import DisplayedSize, compute_displayed_size
from psychexp.experiment.lab import require_psychopy
from psychexp.experiment.lab.keyboard import Keyboard
from psychexp.experiment.lab.psychopy_rig import PsychoPyRig, set_priority
from psychexp.experiment.lab.screen import Screen
from psychexp.experiment.lab.text_checks import ScreenContent, check_screens, list_screens
from psychexp.experiment.lab.triggers import TriggerBox
from psychexp.experiment.preflight import Check, run_as_check
from psychexp.experiment.stimulus_images import StimulusImages, create_renderer
from psychexp.protocol.display_requirements import compute_required_extent
from psychexp.protocol.inputs import list_required_keys
from psychexp.protocol.keyboards import format_key_label, normalize_key_name
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.rendering.frames import Renderer, require_colour
from psychexp.rendering.settings import Calibration, load_calibration, load_rig_settings
from psychexp.stimuli.sets import StimulusSet

KEY_TIMEOUT_S = 10


class StudyLike(Protocol):
    """The attributes of a study that the equipment uses."""

    directory: Path
    protocol: ProtocolSettings

    @property
    def stimuli(self) -> StimulusSet:
        """The stimulus set. It is a lazy property, because loading it is one of the checks."""


@dataclass
class Equipment:
    """An open window, keyboard and trigger box, with the results of their checks."""

    study: StudyLike
    screen: Screen
    keyboard: Keyboard
    checks: list[Check] = field(default_factory=list)
    calibration: Calibration | None = None  # None unless it is valid for this display and study
    trigger_box: TriggerBox | None = None

    @cached_property
    def screens(self) -> dict[str, ScreenContent]:
        """The text and controls of each screen of a session, by screen name."""
        return list_screens(self.study.protocol, self.keyboard.layout, self.screen.typesetter)

    @cached_property
    def images(self) -> StimulusImages:
        stimuli = self.study.stimuli
        if stimuli.metadata.colour:
            require_colour(self.screen.settings.mode)
        return StimulusImages(stimuli)

    def create_rig(self, seed: int) -> PsychoPyRig:
        """Return a rig whose dither noise comes from `seed`.

        All images are decoded here, so that none is decoded during a trial.
        """
        size_px = self._compute_image_size().image_px
        get_image = partial(self.images.resize_image, size_px)
        renderer = self._create_renderer(seed)
        return PsychoPyRig(
            self.screen,
            self.keyboard,
            renderer,
            get_image,
            size_px,
            self.study.protocol,
            self.trigger_box,
        )

    def get_rig_metadata(self) -> dict[str, Any]:
        """Return the rig's metadata for the session header, as JSON values."""
        size = self._compute_image_size()
        mean_cd_m2 = None
        calibration_json = None
        if self.calibration:
            mean_cd_m2 = self._create_renderer().mean_cd_m2
            calibration_json = self.calibration.model_dump(mode="json")
        return self.screen.state.model_dump(mode="json") | {
            "settings": self.screen.settings.model_dump(mode="json"),
            "jitter_ms": round(self.screen.refresh.jitter_ms, 3),
            "keyboard": "psychtoolbox" if self.keyboard.is_precise else "window events",
            "image_px": size.image_px,
            "width_deg": size.width_deg,
            "face_width_deg": size.face_width_deg,
            "mean_cd_m2": mean_cd_m2,
            "calibration": calibration_json,
            "failed_checks": [check.name for check in self.checks if not check.passed],
        }

    def get_end_metadata(self) -> dict[str, Any]:
        """Return the metadata for the session's end record, which reveals a changed gamma ramp."""
        return {"gamma_ramp": self.screen.read_ramp_digest()}

    def check_key_press(self, key: str) -> Check:
        """Prompt for `key`, and check that it is the first key pressed within `KEY_TIMEOUT_S`."""
        self.keyboard.get_key_presses()  # discards earlier presses
        deadline_s = self.screen.window.flip() + KEY_TIMEOUT_S
        pressed_keys: list[str] = []
        while not pressed_keys and self.screen.window.flip() < deadline_s:
            self.screen.get_text_texture(f"Press {format_key_label(key)}").draw()
            pressed_keys = [
                normalize_key_name(press.name) for press in self.keyboard.get_key_presses()
            ]
        finding = f"arrived as {pressed_keys[0]}." if pressed_keys else "nothing arrived."
        remedy = "Set the system's keyboard layout to the one that is printed on the keys."
        return Check(f"key {key}", pressed_keys[:1] == [key], finding, remedy)

    def run_checks(self, exit_stack: ExitStack) -> None:
        """Fill in `checks`, `calibration` and `trigger_box`, which `exit_stack` will close."""
        stored_calibration = load_calibration(self.study.directory)
        self._check_timing()
        self.checks.append(_check_priority())
        self.checks += self.keyboard.run_checks(list_required_keys(self.study.protocol))
        self.checks.append(check_screens(self.screens, self.screen.typesetter, self.screen.size_px))
        self._check_calibration(stored_calibration)
        self.checks.append(preflight.check_disk(self.study.directory))
        self._check_stimuli()
        if self.screen.settings.trigger_port:
            self.checks.append(
                run_as_check("triggers", partial(self._open_trigger_box, exit_stack))
            )

    def _check_timing(self) -> None:
        """Check vertical sync and, if it works, the refresh rate and the protocol's durations."""
        refresh = self.screen.refresh
        self.checks += preflight.check_timing(refresh)
        if refresh.is_synchronized:
            self.checks.append(preflight.check_refresh_rate(refresh, self.screen.nominal_hz))
            self.checks.append(check_durations(self.study.protocol, refresh.frame_s))

    def _check_calibration(self, stored_calibration: Calibration | None) -> None:
        """Check the gamma ramp, and use `stored_calibration` if it matches the display state."""
        settings = self.screen.settings
        state = self.screen.state
        state_check, *age_checks = preflight.check_calibration(stored_calibration, state, settings)
        self.checks += [preflight.check_gamma_ramp(state, settings), state_check, *age_checks]
        self.calibration = stored_calibration if state_check.passed else None

    def _check_stimuli(self) -> None:
        """Check the images' hashes and, if they match, their size and luminance range."""
        hash_check = run_as_check(
            "stimuli", lambda: f"{len(self.images.by_name)} images match their hashes."
        )
        self.checks.append(hash_check)
        if not hash_check.passed:
            return
        self.checks.append(run_as_check("size", lambda: str(self._compute_image_size())))
        if self.calibration or self.screen.settings.assume_srgb:
            luminance_check = run_as_check("luminance", self._validate_luminance_range)
            self.checks.append(luminance_check)
            if not luminance_check.passed:
                self.calibration = None

    def _validate_luminance_range(self) -> str:
        """Return the check's finding, or raise `UserError` if a contrast is out of range."""
        renderer = self._create_renderer()
        contrasts = self.images.get_required_contrasts(self.study.protocol, renderer)
        if not self.calibration:
            renderer.require_uncalibrated_range(contrasts)
            return "every image is in the range of sRGB."
        renderer.require_calibrated_range(contrasts)
        return f"the mean is {renderer.mean_cd_m2:.2f} cd/m², and every image is in range."

    def _open_trigger_box(self, exit_stack: ExitStack) -> str:
        """Open the trigger port, and return the check's finding."""
        settings = self.screen.settings
        self.trigger_box = exit_stack.enter_context(TriggerBox(settings))
        return f"{settings.trigger_port} is open."

    def _compute_image_size(self) -> DisplayedSize:
        """Return the size of the stimuli on this screen."""
        protocol = self.study.protocol
        return compute_displayed_size(
            protocol.appearance,
            self.study.stimuli,
            self.screen.settings,
            self.screen.full_width_px,
            self.screen.size_px,
            partial(compute_required_extent, protocol),
        )

    def _create_renderer(self, seed: int = 0) -> Renderer:
        appearance = self.study.protocol.appearance
        mode = self.screen.settings.mode
        return create_renderer(self.study.stimuli, appearance, mode, self.calibration, seed)


def _check_priority() -> Check:
    """Check whether the process priority can be raised. This check never fails."""
    if set_priority(True):
        set_priority(False)
        return Check("priority", True, "it is raised during the trials.")
    remedy = "On Linux, give your account an rtprio of 50 in /etc/security/limits.conf."
    return Check(
        "priority", True, "the system does not let it be raised.", remedy, is_inconclusive=True
    )


@contextmanager
def open_equipment(
    study: StudyLike, pilot: bool = False, windowed: bool = False
) -> Iterator[Equipment]:
    """Open and check the equipment in the study's rig.toml, and close it on exit.

    A pilot falls back to screen 0 if its screen is absent, and from Mono++ to dithering if there
    is no calibration.
    """
    require_psychopy()
    settings = load_rig_settings(study.directory)
    if pilot and not load_calibration(study.directory) and settings.mode == "mono++":
        settings = settings.model_copy(update={"mode": "dithered"})
    with ExitStack() as exit_stack:
        screen = Screen(settings, study.protocol.text, windowed, allow_screen_fallback=pilot)
        exit_stack.enter_context(screen)
        equipment = Equipment(study, screen, Keyboard())
        equipment.run_checks(exit_stack)
        yield equipment
