"""The `stimuli` commands."""

from collections.abc import Callable
from pathlib import Path

from psychexp.stimuli.generation import synthetic
from psychexp.stimuli.preparation.pipeline import prepare_set
from psychexp.stimuli.sets import StimulusSet
from psychexp.workflows.study import PathLike


def _to_optional_path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)


def generate_stimuli(
    out: PathLike, count: int = 200, seed: int = 0, recipe: str = "gender"
) -> StimulusSet:
    """Draw synthetic faces, whose labels cycle through the categories of a recipe.

    Args:
        out: A new folder for the set.
        count: The number of faces.
        seed: All randomness comes from this.
        recipe: "gender" (female, male), "families" (alder, birch, cedar), "emotions" (angry,
            happy, crossed with the condition `tone`) or "tones" (dark, medium, light).

    Returns:
        The stimulus set. It has a `folder`, a `manifest` table, the grey `pixels`, and `image(i)`.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> faces.pixels.shape
        (24, 256, 256)
    """
    return synthetic.generate_face_set(Path(out), count, seed, recipe)


def prepare_stimuli(
    photos: PathLike,
    out: PathLike,
    labels: PathLike | None = None,
    eyes: PathLike | None = None,
    finished: str | None = None,
    equal_rms: bool = False,
    background: int | None = None,
    say: Callable[[str], object] = print,
    *,
    aligned: bool = False,
    size: int = 256,
    colour: bool = False,
    identity: str | None = None,
    keep_luminance: bool = False,
    keep_hair: bool = False,
) -> StimulusSet:
    """Find, align, mask and equate the faces in photos.

    Args:
        photos: A folder of photos, with any .tem files.
        out: A new folder for the set.
        labels: A table of `file`, `label`, and any `identity` and conditions. By default 2 to
            16 subfolders give the labels.
        eyes: A table of the pupils' positions, for some of the photos or all.
        finished: "srgb" or "linear" leaves the pixels alone, and says how they are encoded.
            Images of unequal size are padded with the background.
        equal_rms: Equate RMS contrast too.
        background: The mean grey level. By default 128, or down to 85 to keep the contrast.
        say: Gets each message for the user.
        aligned: Look for no faces, and mask the middle of each image.
        size: The pixels along each side.
        colour: Keep the colour.
        identity: The column of `labels` that says who is in each photo, or "none" if each photo
            shows another person. By default it is detected.
        keep_luminance: Do not equate. One gain for all faces keeps their differences in skin tone.
        keep_hair: Show the whole head and the backdrop around it, in a circular aperture.

    Returns:
        The stimulus set. It has a `folder`, a `manifest` table, the grey `pixels`, and `image(i)`.

    Example:
        >>> import psychexp
        >>> photos = psychexp.generate_stimuli("photos", count=6).folder
        >>> psychexp.prepare_stimuli(photos, "faces", aligned=True, size=64).pixels.shape
        (6, 64, 64)
    """
    return prepare_set(
        Path(photos),
        Path(out),
        labels_path=_to_optional_path(labels),
        eyes_path=_to_optional_path(eyes),
        finished_encoding=finished,
        equal_rms=equal_rms,
        background_level=background,
        say=say,
        is_aligned=aligned,
        size_px=size,
        colour=colour,
        identity_column=identity,
        keep_luminance=keep_luminance,
        keep_hair=keep_hair,
    )


def download_stimuli(
    name: str, out: PathLike, mirror: str | None = None, cache: PathLike | None = None
) -> StimulusSet:
    """Fetch a public set of photos, check them, and prepare them. It needs the internet.

    Args:
        name: "london", the Face Research Lab London Set.
        out: A new folder for the set.
        mirror: Another address for the same files.
        cache: Where to keep the photos.

    Returns:
        The stimulus set. It has a `folder`, a `manifest` table, the grey `pixels`, and `image(i)`.

    Example:
        >>> import psychexp
        >>> len(psychexp.download_stimuli("london", "london"))  # doctest: +SKIP
        102
    """
    from psychexp.stimuli.preparation.download import download_set

    return download_set(name, Path(out), mirror, _to_optional_path(cache))
