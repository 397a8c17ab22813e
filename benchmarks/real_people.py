"""Measure how much of human judgements the default rules and the fitted predictor explain.

python benchmarks/real_people.py [face_sex] [catdog] [omi] [omi-ratings] [--seed 0]

It reads the images and judgements from ../shared/data, or from $PSYCHEXP_SHARED/data.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from measurement import SHARED

import psychexp
from psychexp.analysis.results import Results

DATA_DIRECTORY = SHARED / "data"


def expand_counts(counts: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each trial, from each image's counts of "cat" and "dog" responses."""
    cells = counts.melt("file", ["cat", "dog"], var_name="response", value_name="trial_count")
    cells = cells.rename(columns={"file": "stimulus"})
    return cells.loc[cells.index.repeat(cells.trial_count), ["stimulus", "response"]]


def create_face_sex_study(directory: Path) -> Path:
    """Import 70 subjects' judgements of the sex of 300 faces, and return the study."""
    stimuli = psychexp.prepare_stimuli(
        DATA_DIRECTORY / "face_sex/images", directory / "set", finished="srgb"
    )
    study = psychexp.init(directory / "study", stimuli.folder)
    psychexp.import_logs(study, DATA_DIRECTORY / "face_sex/trials.csv")
    return study


def create_catdog_study(directory: Path) -> Path:
    """Import CIFAR-10H's "cat" and "dog" responses to 500 labelled images, and return the study."""
    counts = pd.read_csv(DATA_DIRECTORY / "catdog/counts.csv")
    counts["file"] = counts.file.str.replace(".jpg", ".png")  # people saw the lossless images
    labels_path = directory / "labels.csv"
    log_path = directory / "log.csv"
    counts[["file", "label"]].to_csv(labels_path, index=False)
    expand_counts(counts).to_csv(log_path, index=False)
    stimuli = psychexp.prepare_stimuli(
        DATA_DIRECTORY / "catdog/lossless", directory / "set", labels_path, finished="srgb"
    )
    study = psychexp.init(directory / "study", stimuli.folder)
    psychexp.import_logs(study, log_path, pooled=True)
    return study


def create_omi_study(directory: Path, **import_options: object) -> Path:
    """Import gender ratings of 1,004 unlabelled synthetic faces, and return the study."""
    stimuli = psychexp.prepare_stimuli(
        DATA_DIRECTORY / "omi/images", directory / "set", finished="srgb"
    )
    study = psychexp.init(directory / "study", stimuli.folder)
    log_path = DATA_DIRECTORY / "omi/gender_ratings.csv"
    psychexp.import_logs(study, log_path, pooled=True, **import_options)
    return study


STUDY_FACTORIES = {
    "face_sex": create_face_sex_study,
    "catdog": create_catdog_study,
    "omi": partial(create_omi_study, midpoint=50),
    "omi-ratings": partial(create_omi_study, rating="rating"),
}


def print_results(study_name: str, results: Results) -> None:
    """Print the verdict, the predictor's accuracy and, with true labels, the gap closed."""
    if results.task.kind == "rating":
        print(f"\n{study_name}:", *results.summary["conclusions"])
        return
    verdict = results.summary["verdict"]
    predictor = results.summary["predictor"]
    print(f"\n{study_name}: {verdict['sentence']}", *results.omission_messages, sep="\n")
    print(
        f"Fitted predictor: Spearman {predictor['spearman']:.3f},"
        f" ceiling {predictor['ceiling']:.3f}"
    )
    if "gap_closed" in verdict:
        for name, key in (("The predictor", "predictable"), ("The best rule", "gap_closed")):
            estimate, low, high = (verdict[key + suffix] for suffix in ("", "_low", "_high"))
            print(f"{name} closes {estimate:.1%} of the gap ({low:.1%} to {high:.1%}).")
        comparison = results.tables["comparison"]
        print(comparison.pivot_table("gap_closed", "model", "representation").round(3))


def print_sustain_gains(study: Path) -> None:
    """Print what SUSTAIN adds to the true label on each representation, if it can be tested."""
    tables = psychexp.analyze(study, "sustain", report=False).tables
    if "sustain_gains" in tables:
        scores = tables["sustain_scores"].query("measure == 'log_likelihood'")
        print(scores[["predictor", "representation", "mean", "low", "high"]].round(3))
        columns = ["representation", "baseline_log_likelihood", "mean", "low", "high", "p_holm"]
        print(
            "SUSTAIN's gain in nats per trial:", tables["sustain_gains"][columns].round(4), sep="\n"
        )


def print_hyperplane_aucs(results: Results) -> None:
    """Print the mean within-category AUC of each hyperplane that was fitted to the choices."""
    table = results.tables["prediction"]
    rows = table.query("trained_on != 'labels' and within != '' and measure == 'choice_auc'")
    aucs = rows.groupby(["model", "representation"], sort=False)[["mean", "other_subjects"]].mean()
    print(f"Held-out AUC within a category:\n{aucs.round(3)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(STUDY_FACTORIES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for study_name in options.names:
        with tempfile.TemporaryDirectory() as directory:
            study = STUDY_FACTORIES[study_name](Path(directory))
            (study / "analysis.toml").write_text(f"seed = {options.seed}\n")
            results = psychexp.analyze(study, "comparison", report=False)
            print_results(study_name, results)
            if study_name == "face_sex":  # the other studies have no subject's trial order
                print_sustain_gains(study)
                print_hyperplane_aucs(results)


if __name__ == "__main__":
    main()
