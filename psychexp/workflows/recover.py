"""`recover`: could this design find its effects, and tell the rules apart?"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from psychexp.analysis.registry import NOISE_PART
from psychexp.analysis.results import Results
from psychexp.analysis.simulation.template_recovery import add_template_recovery
from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.observers.experience import get_fold_count
from psychexp.representations import PIXELS
from psychexp.workflows.recovery.contrast_power import has_contrasts, simulate_contrasts
from psychexp.workflows.recovery.request import RecoveryRequest
from psychexp.workflows.recovery.rule_recovery import is_single_binary_task, simulate_rule_recovery
from psychexp.workflows.representations import RepresentationRegistry
from psychexp.workflows.results_directory import write_results
from psychexp.workflows.study import PathLike, Study

CONTRASTS = "contrasts"
METHODS = (CONTRASTS, "comparison", "published", NOISE_PART)
DEFAULT_TEMPLATE_OBSERVERS = 12
# For each rule. The published analysis tunes its classifiers for every subject, so it is slow.
DEFAULT_RULE_STUDIES = {"comparison": 50, "published": 20}
DEFAULT_CONTRAST_STUDIES = 200
MAX_SUBJECTS = 2000
MAX_STUDIES = 10_000


def recover(
    study: PathLike,
    subjects: int | Sequence[int] = (10, 20, 55),
    studies: int | None = None,
    only: Sequence[str] = METHODS,
    experience: float = 0.9,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    models: Mapping[str, Any] | None = None,
    report: bool = True,
    representation: Any = PIXELS,
    representations: Mapping[str, Any] | None = None,
) -> Results:
    """Simulate this design many times, for the power of its contrasts and the rules that it can
    tell apart.

    If the targets carry noise, it gives the trials that a classification image needs.

    Results go to STUDY/recovery. Finished work is kept, so a stopped run goes on where it was.

    Args:
        study: The study's folder.
        subjects: One sample size or several. The published analysis runs for the largest alone.
        studies: How many to simulate. By default 50 for each rule (20 for the published
            analysis), 200 for the contrasts, and 12 observers for classification images.
        only: The analyses to test, from "contrasts", "comparison", "published" and
            "classification_images".
        experience: The fraction of the labelled images that an observer has learned from.
        seed: All randomness comes from this.
        jobs: The cores to use. Results do not depend on it.
        scheduler: The address of a Dask scheduler to run on.
        models: Your own scikit-learn classifiers by name, as further candidates.
        report: False writes the tables alone.
        representation: What the observers see, as in `simulate`.
        representations: Your own features by name, as further candidates. Each is an array, the
            path of a table or .npy file, or a function from the images to their features.

    Returns:
        `Results`, with `tables` (data frames by name), `summary`, `problems` and `omitted`.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder, "inversion")
        The set has 24 images, so each subject gets ...
        >>> results = psychexp.recover(study, 12, 10, "contrasts", jobs=1, report=False)
        >>> "power" in results.tables["contrast_power"]
        True
    """
    loaded_study = Study(study)
    sample_sizes = sorted(set(np.atleast_1d(subjects).tolist()))
    methods = [only] if isinstance(only, str) else only
    _validate_arguments(sample_sizes, studies, methods)
    get_fold_count(experience)  # validates it
    registry = RepresentationRegistry(loaded_study, representations)
    representation_name = registry.resolve_name(representation)
    request = RecoveryRequest(
        loaded_study, registry, sample_sizes, experience, seed, representation_name, jobs, scheduler
    )
    results = Results()
    results.summary = {"simulated": True, "experience": experience, "seed": seed, "recovery": []}
    results.summary["representation"] = representation_name
    rule_methods = [name for name in methods if name not in (CONTRASTS, NOISE_PART)]
    has_noise = loaded_study.protocol.has_noise
    can_recover_template = has_noise and NOISE_PART in methods
    can_recover_rules = rule_methods and is_single_binary_task(loaded_study.protocol)
    with loaded_study.lock("the recovery"), threadpool_limits(1):
        if can_recover_template or set(methods) == {NOISE_PART}:
            with results.attempt("The trials for a classification image"):
                observer_count = studies or DEFAULT_TEMPLATE_OBSERVERS
                add_template_recovery(
                    loaded_study.protocol, loaded_study.stimuli, observer_count, seed, jobs, results
                )
        has_other_results = can_recover_rules or can_recover_template
        if CONTRASTS in methods and (has_contrasts(loaded_study) or not has_other_results):
            with results.attempt("The power of the contrasts"):
                simulate_contrasts(request, studies or DEFAULT_CONTRAST_STUDIES, results)
        if rule_methods:
            with results.attempt("The recovery of the rules"):
                counts = {name: studies or DEFAULT_RULE_STUDIES[name] for name in rule_methods}
                simulate_rule_recovery(request, counts, models, results)
        if not results.tables:
            raise UserError(" ".join(results.omitted.values()))
        results.summary["sentence"] = _join_sentences(results)
        results.problems += dict.fromkeys(registry.warnings)
        page = None
        if report:
            from psychexp.report.recovery import build_recovery_page

            page = build_recovery_page(results)
        write_results(results, loaded_study.directory / "recovery", page)
    return results


def _validate_arguments(
    sample_sizes: list[int], study_count: int | None, methods: Sequence[str]
) -> None:
    """Raise `UserError` if the sorted `sample_sizes`, `study_count` or `methods` is invalid."""
    has_valid_sizes = sample_sizes and sample_sizes[0] >= 1 and sample_sizes[-1] <= MAX_SUBJECTS
    has_valid_count = study_count is None or study_count in range(1, MAX_STUDIES + 1)
    if not (has_valid_sizes and has_valid_count):
        raise UserError(
            f"Recovery takes 1 to {MAX_SUBJECTS} subjects and 1 to {MAX_STUDIES} studies; got"
            f" subjects={sample_sizes} and studies={study_count}."
        )
    if not methods or set(methods) - set(METHODS):
        raise UserError(f"--only takes {format_list(METHODS)}; got {list(methods)}.")


def _join_sentences(results: Results) -> str:
    """Return the sentences on the trials needed, the contrasts' power and the rules' recovery."""
    sentences = []
    if "template_recovery" in results.summary:
        sentences.append(results.summary["template_recovery"])
    if "contrast_power" in results.summary:
        sentences.append(results.summary["contrast_power"]["sentence"])
    if "sentence" in results.summary:
        sentences.append(results.summary["sentence"])
    return " ".join(sentences)
