"""`analyze`: from session files to tables, figures and a report."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import pandas as pd
from threadpoolctl import threadpool_limits

from psychexp.analysis.data.transformed_stimuli import get_recorded_transforms
from psychexp.analysis.data.trials import INPUTS
from psychexp.analysis.pipeline import run_analyses
from psychexp.analysis.registry import NOISE_PART
from psychexp.analysis.results import Results
from psychexp.analysis.settings import AnalysisSettings
from psychexp.analysis.summary import ResultsSummary, SettingsSummary
from psychexp.files.cache import use_cache
from psychexp.files.text import compute_sha256, read_bytes
from psychexp.sessions.table import SessionDataset
from psychexp.sessions.writer import get_software_versions
from psychexp.stimuli.training import TrainingSet
from psychexp.workflows.representations import RepresentationRegistry, assign_short_names
from psychexp.workflows.results_directory import write_results
from psychexp.workflows.study import PathLike, Study


def analyze(
    study: PathLike,
    only: Sequence[str] | None = None,
    report: bool = True,
    jobs: int | None = None,
    data: str | None = None,
    models: Mapping[str, Any] | None = None,
    representations: Mapping[str, Any] | None = None,
) -> Results:
    """Analyse a study's sessions, and write tables, figures and a report to STUDY/results.

    Work that does not depend on new sessions is reused from the last run.

    Args:
        study: The study's folder.
        only: The parts to run, from "behaviour", "published", "comparison", "sustain", "diffusion",
            "features" and "classification_images". By default those of analysis.toml, and the last
            if the targets carry noise.
        report: False writes the tables alone.
        jobs: The cores to use. Results do not depend on it.
        data: "people", "simulated" or "pilot". By default people, if there are any. A study with
            both online and other sessions needs "online", "lab", or "people" to pool them. For
            pilots, it needs "online-pilot" or "lab-pilot".
        models: Your own scikit-learn classifiers by name, as further candidates.
        representations: Your own features by name, as further candidates. Each is an array, the
            path of a table or .npy file, or a function from the images to their features.

    Returns:
        `Results`, with `tables` (data frames by name), `summary`, `problems` and `omitted`. If the
        phases have different tasks, `phases` has the `Results` of each further task by name.
        `arrays` has any classification images, by their paths in STUDY/results.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> sessions = psychexp.simulate(study, "prototype", subjects=4)
        >>> results = psychexp.analyze(study, "behaviour", report=False)
        >>> len(results.tables["subjects"])
        4
    """
    loaded_study = Study(study)
    settings = loaded_study.analysis
    stimuli = loaded_study.optional_stimuli
    parts = [only] if isinstance(only, str) else list(only or settings.parts)
    registry = RepresentationRegistry(loaded_study, representations)
    requested_names = list(registry.compared_names)
    if "features" in parts:
        requested_names += registry.table_names
    training_set = loaded_study.training_set if stimuli else None
    # One BLAS thread for each job keeps the numbers the same for any number of jobs.
    with (
        loaded_study.lock("the results"),
        threadpool_limits(1),
        use_cache(loaded_study.cache_directory),
    ):
        dataset = loaded_study.collect_sessions(data)
        has_noise = any(header.protocol and header.protocol.has_noise for header in dataset.headers)
        if has_noise and not only and NOISE_PART not in parts:
            parts.append(NOISE_PART)
        spaces = None
        if stimuli:
            spaces = registry.build_spaces(
                requested_names, get_recorded_transforms(dataset.headers)
            )
        results = run_analyses(
            dataset,
            loaded_study.protocol.categories,
            stimuli,
            _resolve_representation_names(settings, registry),
            parts,
            custom_models=models or {},
            jobs=jobs,
            spaces=spaces,
        )
        stored_settings = settings.model_dump(mode="json", exclude_none=True)
        provenance: ResultsSummary = {
            "settings": cast(SettingsSummary, stored_settings | {"parts": parts}),
            "versions": get_software_versions("scipy", "pandas", "numba"),
        }
        if training_set:
            provenance["training_set"] = {
                "labelled": int((training_set.source.manifest.label != "").sum()),
                "shared_identities": training_set.shared_identity_count,
            }
        input_hashes = _hash_inputs(loaded_study, dataset, registry, training_set)
        results.problems += registry.warnings
        for task_results in (results, *results.phases.values()):
            task_results.summary.update(provenance)
            task_results[INPUTS] = input_hashes
        page = None
        if report:
            from psychexp.report.study import build_study_page

            study_name = loaded_study.directory.resolve().name
            page = build_study_page(study_name, results, dataset.headers, stimuli)
        write_results(results, loaded_study.results_directory, page, jobs)
    return results


def _resolve_representation_names(
    settings: AnalysisSettings, registry: RepresentationRegistry
) -> AnalysisSettings:
    """Return `settings` with each representation's name, including those passed in Python."""
    comparison = settings.comparison.model_copy(update={"representations": registry.compared_names})
    features = settings.features.model_copy(update={"tables": registry.table_names})
    return settings.model_copy(update={"comparison": comparison, "features": features})


def _hash_inputs(
    study: Study,
    dataset: SessionDataset,
    registry: RepresentationRegistry,
    training_set: TrainingSet | None,
) -> pd.DataFrame:
    """Return the name and SHA-256 of each settings file, manifest, feature file and session."""
    names = ["protocol.toml", "analysis.toml", "stimuli/manifest.csv"]
    paths = [study.directory / name for name in names]
    if training_set:
        paths.append(training_set.source.folder / "manifest.csv")
    files = [*assign_short_names(paths).items(), *registry.files.items()]
    rows = [(name, compute_sha256(read_bytes(path))) for name, path in files if path.exists()]
    rows += [(session.file_name, session.sha256) for session in dataset.summaries]
    return pd.DataFrame(rows, columns=["file", "sha256"])
