"""`stimuli blend`: continua between faces."""

from collections.abc import Sequence
from pathlib import Path

from psychexp.stimuli.morphing.blending import Pairs, write_blend_set
from psychexp.stimuli.sets import StimulusSet
from psychexp.workflows.study import PathLike


def blend_stimuli(
    stimuli: PathLike,
    out: PathLike,
    steps: int = 9,
    *,
    beyond: int = 0,
    pairs: Pairs = None,
    categories: Sequence[str] | None = None,
    seed: int = 0,
) -> StimulusSet:
    """Make a continuum from the first category's average face, at level 0, to the second's, at 1.

    Args:
        stimuli: The folder of a prepared or generated set.
        out: A new folder for the set.
        steps: The levels from one end to the other.
        beyond: Further steps past each end, which are caricatures.
        pairs: Blend single faces instead: a number of pairs to draw across the categories, or pairs
            of image names.
        categories: The level rises toward the second. By default the labels in alphabetical order.
            It is required if the set has more than two labels.
        seed: For drawing the pairs.

    Returns:
        The stimulus set. It has a `folder`, a `manifest` table, the grey `pixels`, and `image(i)`.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> psychexp.blend_stimuli(faces.folder, "blends", steps=5).manifest.level.tolist()
        [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    return write_blend_set(Path(stimuli), Path(out), steps, beyond, pairs, categories, seed)
