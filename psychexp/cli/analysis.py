"""The commands that simulate and analyse data."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import psychexp
from psychexp.analysis.registry import COMPARISON_PART, PARTS
from psychexp.cli.app import (
    DataKindOption,
    ExperienceOption,
    JobsOption,
    RepresentationOption,
    SeedOption,
    StudyDirectory,
    app,
    create_option,
    parse_list,
)

if TYPE_CHECKING:
    from psychexp.analysis.results import Results

NoReport = Annotated[bool, typer.Option("--no-report", help="Write tables only.")]


def _print_conclusions(results: "Results") -> None:
    """Print the sample size, warnings, omissions and findings of one task."""
    summary = results.summary
    if "n_trials" in summary:
        print(f"{summary['n_subjects']} subject(s), {summary['n_trials']} trials.")
    for warning in results.problems:
        print(f"Check: {warning}")
    for reason in results.omission_messages:
        print(f"Not computed: {reason}")
    if "answer" not in summary:
        print(summary["sentence"])
        return
    findings = list(filter(None, _iterate_findings(results)))
    answer = summary["answer"]
    if not any(answer["sentence"].rstrip(".") in finding for finding in findings):
        details = [text for text in answer["details"] if text not in findings]
        findings.append(" ".join([answer["sentence"], *details]))
    print(*findings, sep="\n")


def _iterate_findings(results: "Results") -> Iterator[str]:
    """Yield the main sentences of each analysis that was run."""
    summary = results.summary
    if "contrasts" in summary:
        yield from (finding["sentence"] for finding in summary["contrasts"]["findings"])
        if not results.task.is_binary_classification:
            yield summary["contrasts"]["chance"]
    yield from summary.get("conclusions", [])
    if "learning" in summary:
        yield summary["learning"]["sentence"]
    if "pair" in summary:
        yield summary["pair"]["sentence"]
    is_binary = results.task.is_binary_classification or "pair" in summary
    if is_binary and COMPARISON_PART in summary["settings"]["parts"]:
        yield summary["verdict"]["sentence"]


def _print_results(results: "Results", output_directory: Path, has_report: bool = True) -> None:
    """Print the warnings and conclusions of `results`, and the path of the report or tables."""
    if results.summary.get("simulated"):
        print("These are simulated data.")
    if "online" in results.summary:
        print("The online displays were not calibrated, and their timing was not verified.")
    for task_results in (results, *results.phases.values()):
        if results.phases:
            print(f"[{', '.join(task_results.summary['phase_names']) or task_results.task.kind}]")
        _print_conclusions(task_results)
    if results.replaced:
        print(f"Replaced the {len(results.replaced)} files of the last run in {output_directory}")
    if has_report:
        print(f"Report: {output_directory / 'report.html'}")
    else:
        print(f"Tables: {output_directory / 'tables'}")


@app.command()
def demo(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Where to make the study.")
    ] = Path("demo-study"),
) -> None:
    """Simulate and analyse a whole study."""
    results = psychexp.demo(directory)
    _print_results(results, directory / "results")


@app.command()
def simulate(
    study: StudyDirectory,
    observer: Annotated[str, create_option("A rule, such as svm, prototype or sustain, or guess.")],
    subjects: Annotated[int, create_option("Observers to add.")] = 55,
    seed: SeedOption = 0,
    experience: ExperienceOption = 0.9,
    noise: Annotated[
        float | None, create_option("In SDs of the evidence. Default: like the paper's people.")
    ] = None,
    bias: Annotated[
        float | None, create_option("Toward the second category, in the same units.")
    ] = None,
    lapse: Annotated[
        float | None, create_option("Fraction of random responses. Default: 0.01.")
    ] = None,
    representation: RepresentationOption = "pixels",
    jobs: JobsOption = None,
) -> None:
    """Add sessions of simulated observers."""
    paths = psychexp.simulate(
        study, observer, subjects, seed, experience, noise, bias, lapse, representation, jobs
    )
    print(f"Wrote {len(paths)} simulated session(s) to {study / 'sessions'}")


@app.command()
def analyze(
    study: StudyDirectory,
    only: Annotated[
        str | None,
        create_option(f"From {', '.join(PARTS)}.", "PART,..."),
    ] = None,
    no_report: NoReport = False,
    jobs: JobsOption = None,
    data: DataKindOption = None,
) -> None:
    """Analyse the sessions and write the report."""
    has_report = not no_report
    results = psychexp.analyze(study, parse_list(only), has_report, jobs, data)
    _print_results(results, study / "results", has_report)


@app.command()
def recover(
    study: StudyDirectory,
    subjects: Annotated[str, create_option("Sample sizes.", "N,...")] = "10,20,55",
    studies: Annotated[
        int | None,
        create_option(
            "Simulated studies. Default: 50 for each rule (published: 20), and 200 for contrasts."
        ),
    ] = None,
    only: Annotated[
        str, create_option("The analyses to test.")
    ] = "contrasts,comparison,published,classification_images",
    experience: ExperienceOption = 0.9,
    seed: SeedOption = 0,
    jobs: JobsOption = None,
    scheduler: Annotated[
        str | None, create_option("A Dask scheduler to run on.", "ADDRESS")
    ] = None,
    no_report: NoReport = False,
    representation: RepresentationOption = "pixels",
) -> None:
    """Simulate this design, for the power of its contrasts and the rules it can tell apart."""
    has_report = not no_report
    results = psychexp.recover(
        study,
        subjects=parse_list(subjects, int),
        studies=studies,
        only=parse_list(only),
        experience=experience,
        seed=seed,
        jobs=jobs,
        scheduler=scheduler,
        report=has_report,
        representation=representation,
    )
    _print_results(results, study / "recovery", has_report)


@app.command()
def categorize(
    images: Annotated[
        Path, typer.Argument(help="Laid out as category/object/image or category/image.")
    ],
    out: Annotated[Path, create_option("A folder for the results.", "DIR")],
    taus: Annotated[str | None, create_option("More thresholds to try.", "T,...")] = None,
    orders: Annotated[int, create_option("Orders of presentation, for the spread.")] = 1,
    ablate: Annotated[
        bool, typer.Option("--ablate", help="Switch each mechanism off in turn.")
    ] = False,
    held_out_vocabulary: Annotated[
        bool,
        typer.Option(
            "--held-out-vocabulary", help="Also use vocabularies without the test object."
        ),
    ] = False,
    seed: SeedOption = 0,
    jobs: JobsOption = None,
) -> None:
    """Categorise object images with SUSTAIN and an SVM."""
    results = psychexp.categorize(
        images, out, parse_list(taus, float), orders, ablate, held_out_vocabulary, seed, jobs
    )
    print(results.tables["conditions"].round(3).to_string(index=False, na_rep="-"))
    _print_results(results, out)
