"""`check`: test the lab's equipment for a study."""

from pathlib import Path

from psychexp.experiment.lab.equipment import open_equipment
from psychexp.experiment.lab.text_checks import save_screens
from psychexp.experiment.preflight import Check
from psychexp.protocol.inputs import list_required_keys
from psychexp.workflows.study import PathLike, Study


def check(
    study: PathLike, press_keys: bool = False, screens: PathLike | None = None
) -> list[Check]:
    """Open the window, and test whether this rig is fit to collect data. It needs PsychoPy.

    Args:
        study: The study's folder.
        press_keys: Also ask for each response key.
        screens: A folder in which to save a picture of each screen of text.

    Returns:
        A list of checks, each with its `name`, whether it `passed`, its `finding` and a `remedy`.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> "calibration" in [item.name for item in psychexp.check(study) if not item.passed]
        True
    """
    loaded_study = Study(study)
    if loaded_study.optional_stimuli:
        loaded_study.make_planner()  # an impossible design needs no window to be refused
    with open_equipment(loaded_study) as equipment:
        if screens is not None:
            screen = equipment.screen
            save_screens(equipment.screens, screen.typesetter, screen.size_px, Path(screens))
        keys = list_required_keys(loaded_study.protocol) if press_keys else ()
        return equipment.checks + [equipment.check_key_press(key) for key in keys]
