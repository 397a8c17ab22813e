"""`demo`: a whole simulated study."""

from pathlib import Path

import tomlkit

from psychexp.analysis.results import Results
from psychexp.errors import UserError
from psychexp.files.atomic_write import stage_directory, write_text
from psychexp.files.text import read_text
from psychexp.models.precompile import compile_in_background
from psychexp.workflows.analyze import analyze
from psychexp.workflows.init import init
from psychexp.workflows.simulate import simulate
from psychexp.workflows.study import PathLike, Study

DEMO_RULE = "prototype"
OFFLINE_REPRESENTATIONS = ["pixels", "whitened", "gabor"]


def demo(folder: PathLike = "demo-study") -> Results:
    """Make a study of generated faces, simulate 55 observers who use the prototype rule, and
    analyse it.

    Run again on the same folder, it analyses what is there. It touches no other study.

    Args:
        folder: Where to make the study.

    Returns:
        `Results`, with `tables` (data frames by name), `summary`, `problems` and `omitted`.

    Example:
        >>> import psychexp
        >>> psychexp.demo().summary["n_subjects"]
        55
    """
    directory = Path(folder)
    if not (directory / "protocol.toml").exists():
        with compile_in_background():
            with stage_directory(directory) as staging_directory:
                init(staging_directory, seed=0, say=lambda text: None)
                simulate(staging_directory, DEMO_RULE)
                _select_offline_representations(staging_directory)
            return analyze(directory)
    study = Study(directory)
    if not _is_demo(study):
        raise UserError(f"{folder} is a study that `demo` did not make. Name a new directory.")
    if "representations" not in study.analysis.comparison.model_fields_set:
        _select_offline_representations(directory)
    return analyze(directory)


def _select_offline_representations(study_directory: Path) -> None:
    """Write the representations that need no download to the study's analysis.toml."""
    path = study_directory / "analysis.toml"
    settings = tomlkit.parse(read_text(path) if path.exists() else "")
    settings.setdefault("comparison", {})["representations"] = OFFLINE_REPRESENTATIONS
    write_text(path, tomlkit.dumps(settings))


def _is_demo(study: Study) -> bool:
    has_generated_stimuli = study.optional_stimuli is not None and study.stimuli.metadata.synthetic
    kinds = {header.kind for header in study.read_headers().values()}
    return has_generated_stimuli and study.protocol.seed == 0 and kinds == {"simulated"}
