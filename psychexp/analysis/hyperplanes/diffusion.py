"""A drift-diffusion model for each subject and cell, with drift linear in held-out distance."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from psychexp.analysis.data.fit_cells import find_fit_cells
from psychexp.analysis.data.inputs import Inputs, get_choices
from psychexp.analysis.hyperplanes.ridge_fits import get_ridge_fits, tabulate_selections
from psychexp.analysis.hyperplanes.sources import (
    collect_published_values,
    make_ridge_source,
    select_rule_representations,
)
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.formatting import format_list
from psychexp.parallel import map_in_processes
from psychexp.stats.crossed import CrossedSample, estimate_cell_means
from psychexp.stats.diffusion import PARAMETER_NAMES, DiffusionTrials, cross_validate, fit_diffusion
from psychexp.stats.summaries import summarize_over_subjects

DIFFUSION = TableOutput("diffusion")
DIFFUSION_BY_SUBJECT = TableOutput("diffusion_by_subject")
DIFFUSION_REPRESENTATIONS = TableOutput("diffusion_representations")

MIN_TRIALS = 30
FOLD_COUNT = 8
MEASURES = [*PARAMETER_NAMES, "gain"]
_DIAGNOSTICS = ["trials", "at_limit", "converged"]


def run(inputs: Inputs, results: Results) -> None:
    """Add the fits for the label-trained rules and the ridge hyperplanes.

    Each takes the representation that each training set supports best. With too few identities for
    either, the subjects' published classifiers on pixels are used.
    """
    choices = get_choices(inputs)
    distances: dict[tuple[str, str], np.ndarray] = {}  # by training target and model
    selections: dict[tuple[str, str], list[str]] = {}
    with suppress(UnavailableError):
        for model, (values, names) in select_rule_representations(inputs).items():
            distances["labels", model] = np.broadcast_to(values, choices.trial_counts.shape)
            selections["labels", model] = names
    with suppress(UnavailableError):
        fits = get_ridge_fits(inputs)
        trained_on = make_ridge_source(fits.main_model, fits.main_representation).trained_on
        # The suffix keeps the name distinct from that of a custom rule.
        key = trained_on, f"{fits.main_model} hyperplane"
        hyperplanes = fits.hyperplanes[fits.main_model, fits.main_representation]
        distances[key] = hyperplanes.values - hyperplanes.criteria.mean(axis=1, keepdims=True)
        selections[key] = fits.selections[fits.main_model]
    if not distances:
        for source, values in collect_published_values(inputs).items():
            distances[source.trained_on, source.model] = values

    distances_by_model = {model: values for (_, model), values in distances.items()}
    add_fits(inputs, results, distances_by_model, choices.stimuli.groups)
    table = results[DIFFUSION_BY_SUBJECT]
    targets = {model: trained_on for trained_on, model in distances}
    table.insert(1, "trained_on", table.model.map(targets))
    if selections:
        results[DIFFUSION_REPRESENTATIONS] = tabulate_selections(selections)


def add_fits(
    inputs: Inputs,
    results: Results,
    distances_by_model: Mapping[str, np.ndarray],
    identities: np.ndarray,
) -> None:
    """Add a fit for each model's distances (subjects × stimuli), given each stimulus's identity.

    Raises `UnavailableError` if no subject has a cell with enough usable trials.
    """
    distances = _compute_trial_distances(inputs.trials.included, distances_by_model)
    trials = inputs.trials.included.loc[distances.index]
    measures = trials[["error", "positive"]].astype(float).assign(log_rt=np.log(trials.rt))
    cells = find_fit_cells(inputs, measures, MIN_TRIALS)
    folds = _assign_folds(identities[trials.manifest_index], inputs.settings.seed)
    trials = trials[["subject", "rt", "positive"]].assign(cell=cells.names, fold=folds)

    groups = [group for _, group in trials.groupby(["cell", "subject"], observed=True)]
    usable_groups = [
        group for group in groups if len(group) >= MIN_TRIALS and group.fold.nunique() > 1
    ]
    requirement = (
        f"A fit needs {MIN_TRIALS} trials of a subject with an RT and a distance, from more than"
        f" one identity.{cells.describe_split()}"
    )
    if not usable_groups:
        raise UnavailableError(requirement)
    fitted_subjects = {group.subject.iloc[0] for group in usable_groups}
    incomplete_subjects = set(inputs.trials.subjects) - fitted_subjects
    incomplete_subjects |= {group.subject.iloc[0] for group in groups if len(group) < MIN_TRIALS}
    if incomplete_subjects:
        results.omitted[f"Diffusion fits of {len(incomplete_subjects)} subject(s)"] = requirement

    def fit_group(group: pd.DataFrame) -> pd.DataFrame:
        return pd.concat(_fit_models(group, distances.loc[group.index]))

    tables = map_in_processes(fit_group, usable_groups, "Fitting diffusion", inputs.jobs)
    trial_table = pd.concat(tables)
    keys = ["subject", "cell", "model", *_DIAGNOSTICS]
    mean_values = trial_table.groupby(keys, sort=False)[MEASURES].mean()
    fits = mean_values.round(10).reset_index()  # removes the rounding error of the means
    results[DIFFUSION_BY_SUBJECT] = fits[["subject", "model", *MEASURES, "cell", *_DIAGNOSTICS]]
    results[DIFFUSION] = _summarize_fits(fits[fits.converged], trial_table[trial_table.converged])
    results.summary["diffusion"] = {"factors": cells.factors}
    _add_fit_warnings(fits, results)


def _compute_trial_distances(
    trials: pd.DataFrame, distances_by_model: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Return trials × models of distances in SDs, for the trials with an RT and every distance."""
    trials = trials[(trials.manifest_index >= 0) & (trials.rt > 0)]
    columns = {
        model: values[trials.subject_index, trials.manifest_index]
        for model, values in distances_by_model.items()
    }
    distances = pd.DataFrame(columns, index=trials.index)
    distances = distances[np.isfinite(distances).all(axis=1)]
    # One scale for all of a subject's cells keeps their slopes comparable.
    subject_indices = trials.subject_index.loc[distances.index]
    return distances / distances.groupby(subject_indices).transform("std", ddof=0).replace(0, 1)


def _assign_folds(identities: np.ndarray, seed: int) -> np.ndarray:
    """Return each trial's fold. An identity has the same fold for every subject."""
    unique_identities, identity_indices = np.unique(identities, return_inverse=True)
    permutation = np.random.default_rng(seed).permutation(len(unique_identities))
    return permutation[identity_indices] % FOLD_COUNT


def _fit_models(group: pd.DataFrame, distances: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield, for each model, a row for each trial with the pseudo-values and the held-out gain."""
    rt = group.rt.to_numpy(float)
    folds = group.fold.to_numpy()
    sides = np.where(group.positive, 1, -1)
    trials = DiffusionTrials(rt, sides, np.zeros(len(rt)), rt.max())
    constant_fit = fit_diffusion(trials)
    baseline, _ = cross_validate(trials, constant_fit, folds)
    for model in distances:
        trials = trials._replace(distance=distances[model].to_numpy())
        fit = fit_diffusion(trials, [constant_fit])
        log_likelihoods, pseudo_values = cross_validate(trials, fit, folds)
        values = np.column_stack([pseudo_values, log_likelihoods - baseline])
        yield pd.DataFrame(values, columns=MEASURES).assign(
            fold=folds,
            subject=group.subject.iloc[0],
            cell=group.cell.iloc[0],
            model=model,
            trials=len(rt),
            at_limit=" ".join(fit.find_parameters_at_limit()),
            converged=fit.has_converged and constant_fit.has_converged,
        )


def _summarize_fits(fits: pd.DataFrame, trial_table: pd.DataFrame) -> pd.DataFrame:
    """Return the means over subjects, with intervals that treat the folds as random too."""
    keys = ["cell", "model", "measure"]
    estimates = fits.melt(["cell", "model", "at_limit"], MEASURES, "measure")
    table = summarize_over_subjects(estimates, keys, "value")
    flags = estimates.assign(at_limit=estimates.at_limit != "")
    table["at_limit"] = flags.groupby(keys, sort=False).at_limit.sum().to_numpy()
    for (cell, model), rows in trial_table.groupby(["cell", "model"]):
        if rows.subject.nunique() < 2:
            continue
        subject_indices, _ = pd.factorize(rows.subject)
        fold_indices, _ = pd.factorize(rows.fold)
        sample = CrossedSample(subject_indices, fold_indices, np.zeros_like(subject_indices))
        is_group = (table.cell == cell) & (table.model == model)
        for index, measure in table.measure[is_group].items():
            test = estimate_cell_means(sample, rows[measure].to_numpy()).run_t_test(np.ones(1))
            table.loc[index, ["se", "low", "high"]] = test.se, test.low, test.high
    return table[["model", "measure", *table.columns.drop(["model", "measure"])]]


def _add_fit_warnings(fits: pd.DataFrame, results: Results) -> None:
    """Warn of the `fits` that have a parameter on a limit, or did not converge."""
    for is_flagged, description in (
        (fits.at_limit != "", "have a parameter on a limit, which is then no estimate"),
        (~fits.converged, "did not converge, and are left out of the means"),
    ):
        if is_flagged.any():
            results.problems.append(
                f"{is_flagged.sum()} of {len(fits)} diffusion fits {description}:"
                f" {format_list(fits.subject[is_flagged].unique())}. See diffusion_by_subject.csv."
            )
