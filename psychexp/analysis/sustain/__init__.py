"""SUSTAIN on representations of the study's images."""

from psychexp.analysis.data.inputs import Inputs, get_available_representations
from psychexp.analysis.data.selection import require_random_trials
from psychexp.analysis.results import Results
from psychexp.analysis.sustain.generalization import add_generalization
from psychexp.analysis.sustain.trialwise_fit import add_trialwise_fits
from psychexp.errors import UnavailableError


def run(inputs: Inputs, results: Results) -> None:
    """Add SUSTAIN's predictions for held-out stimuli and for each subject's trials to `results`.

    Raises `UnavailableError` if there are too few randomly selected trials, or if no
    representation can be computed.
    """
    require_random_trials(inputs.trials.included)
    representations, skip_reasons = get_available_representations(inputs)
    if not representations:
        distinct_reasons = dict.fromkeys(skip_reasons.values())
        raise UnavailableError(" ".join(distinct_reasons))
    for name, reason in skip_reasons.items():
        results.omitted[f"SUSTAIN on {name}"] = reason
    with results.attempt("SUSTAIN on unseen images"):
        if not inputs.trials.task.is_binary_classification:
            raise UnavailableError(
                "Its link to the choices is for two categories, and the task has"
                f" {len(inputs.trials.categories)}."
            )
        add_generalization(inputs, representations, results)
    with results.attempt("SUSTAIN following each subject"):
        add_trialwise_fits(inputs, representations, results)
