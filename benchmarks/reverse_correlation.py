"""Measure the efficiency, false alarms, prediction and cost of classification images.

python benchmarks/reverse_correlation.py [trials] [guessers] [people] [cost] [--repeats 8]

The observers here share no code with psychexp's. `trials` and `cost` need the London faces, and
`people` needs the choices in `reverse_correlation`, both under PSYCHEXP_SHARED.
"""

import argparse
import itertools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from measurement import SHARED, measure_command
from PIL import Image
from scipy import sparse

import psychexp
from psychexp.analysis.classification_images import build_feature_space
from psychexp.analysis.classification_images.tables import tabulate_scores
from psychexp.protocol.noise_settings import ComponentNoise
from psychexp.rendering.noise_basis import ComponentBasis, WhiteBasis
from psychexp.sessions.noise import NoiseRegenerator
from psychexp.sessions.reader import read_session
from psychexp.sessions.records import encode_record
from psychexp.stats.classification_images.estimation import ImageEstimator
from psychexp.stats.classification_images.trials import SubjectTrials, assign_folds

SIZE_PX = 128
TARGET_CORRELATION = 0.7
COMPONENT_TRIAL_COUNTS = [25 * 2**power for power in range(8)]
SINUSOID_TRIAL_COUNTS = [800 * 2**power for power in range(8)]
TRIALS_PER_CHUNK = 800


def prepare_london(directory: Path, size_px: int):
    """Return the London faces as a stimulus set of `size_px`."""
    london = SHARED / "data/london"
    output_directory = directory / f"london-{size_px}"
    return psychexp.prepare_stimuli(
        london, output_directory, london / "labels.csv", size=size_px, say=lambda text: None
    )


def make_sinusoid_basis() -> sparse.csr_array:
    """Return 4,092 × pixels of truncated sinusoids: 5 scales, 6 orientations and 2 phases."""
    y, x = np.mgrid[:SIZE_PX, :SIZE_PX]
    blocks = []
    for tile_count, angle_deg, phase in itertools.product(
        (1, 2, 4, 8, 16), range(0, 180, 30), (0, np.pi / 2)
    ):
        tile_px = SIZE_PX // tile_count
        angle = np.radians(angle_deg)
        distance = ((x % tile_px) * np.cos(angle) + (y % tile_px) * np.sin(angle)) / tile_px
        values = np.sin(2 * np.pi * 2 * distance + phase)  # 2 cycles in each tile
        tiles = y // tile_px * tile_count + x // tile_px
        blocks.append(sparse.csr_array((values.ravel(), (tiles.ravel(), np.arange(x.size)))))
    return sparse.vstack(blocks)


def make_templates(stimuli, images: np.ndarray, signs: np.ndarray) -> dict[str, np.ndarray]:
    """Return the difference of the categories' means, whole and around the eyes and mouth."""
    whole = images[signs > 0].mean(axis=0) - images[signs < 0].mean(axis=0)
    left_eye, right_eye = stimuli.landmarks[:, :2].mean(axis=0)
    eye_distance_px = np.linalg.norm(right_eye - left_eye)
    mouth = (left_eye + right_eye) / 2 + (0, 1.1 * eye_distance_px)
    y, x = np.mgrid[:SIZE_PX, :SIZE_PX]
    window = sum(
        np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / (2 * (0.25 * eye_distance_px) ** 2))
        for centre_x, centre_y in (left_eye, right_eye, mouth)
    )
    return {"whole face": whole, "eyes and mouth": whole * window}


def respond(values: np.ndarray, noise_ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Return whether the observer chooses the base plus the noise, from its template's `values`."""
    return values + rng.normal(0, noise_ratio * values.std(), len(values)) > 0


def build_pair_trials(coefficients, is_plus_chosen, displays, is_plus_second) -> SubjectTrials:
    """Return the choices between the base plus and minus each row of `coefficients`."""
    second = coefficients * np.where(is_plus_second, 1, -1)[:, None]
    fields = np.stack([-second, second], axis=1).reshape(-1, second.shape[1]).astype(np.float32)
    chosen = (is_plus_chosen == is_plus_second).astype(int)
    return SubjectTrials(lambda: fields, 2, chosen, displays, np.zeros(len(chosen), int))


def iterate_sinusoid_images(basis, templates, noise_ratio, rng):
    """Yield the plain average of each template's observer after each of `SINUSOID_TRIAL_COUNTS`."""
    weights = np.array([basis @ template.ravel() for template in templates], np.float32)
    totals = np.zeros(weights.shape)
    for count in itertools.count(TRIALS_PER_CHUNK, TRIALS_PER_CHUNK):
        coefficients = rng.random((TRIALS_PER_CHUNK, weights.shape[1]), np.float32) - 0.5
        responses = [respond(values, noise_ratio, rng) for values in weights @ coefficients.T]
        totals += np.where(responses, 1, -1).astype(np.float32) @ coefficients
        if count in SINUSOID_TRIAL_COUNTS:
            yield (totals @ basis).reshape(-1, SIZE_PX, SIZE_PX)


def iterate_component_images(basis, template, noise_ratio, rng):
    """Yield the GLM's image after each of `COMPONENT_TRIAL_COUNTS`."""
    fields = basis.synthesize_images(np.eye(basis.coefficient_count))
    coefficients = rng.standard_normal((COMPONENT_TRIAL_COUNTS[-1], len(fields)))
    is_plus_chosen = respond(coefficients @ (fields * template).sum(axis=(1, 2)), noise_ratio, rng)
    is_plus_second = rng.random(len(coefficients)) < 0.5
    estimator = None
    for count in COMPONENT_TRIAL_COUNTS:
        trials = build_pair_trials(
            coefficients[:count], is_plus_chosen[:count], np.arange(count), is_plus_second[:count]
        )
        estimator = estimator or ImageEstimator(basis, build_feature_space(basis, [trials]), 0, 0)
        yield estimator.estimate_all([trials])[1].glm.image


def find_trial_count(
    trial_counts: list[int], templates: list, estimates, mask: np.ndarray
) -> float:
    """Return the trials at which the `estimates`' mean correlation reaches the target, or inf."""
    correlations = []
    for index in range(len(trial_counts)):
        pairs = np.stack([templates, next(estimates)], axis=1)[..., mask]
        correlations.append(np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs]))
        if correlations[-1] >= TARGET_CORRELATION:
            log_counts = np.log(trial_counts[: index + 1])
            return np.exp(np.interp(TARGET_CORRELATION, correlations[-2:], log_counts[-2:]))
    return np.inf


def measure_trials(directory: Path, arguments: argparse.Namespace) -> pd.DataFrame:
    """Return the trials for r = 0.7, with noise and template from different faces."""
    stimuli = prepare_london(directory, SIZE_PX)
    images = stimuli.metadata.level_contrasts[stimuli.pixels]
    signs = stimuli.get_label_signs(("female", "male"))
    mask = np.ptp(images, axis=0) > 0
    sinusoids = make_sinusoid_basis()
    rng = np.random.default_rng(0)
    splits = [np.array_split(rng.permutation(len(images)), 2) for _ in range(arguments.repeats)]
    templates = [make_templates(stimuli, images[other], signs[other]) for _, other in splits]
    bases_by_whitening = {
        whitening: [ComponentBasis(images[half], 0.1, whitening) for half, _ in splits]
        for whitening in arguments.whitening
    }
    rows = []
    for name, noise_ratio in itertools.product(templates[0], (1, 2)):
        targets = [entry[name] for entry in templates]
        estimates = iterate_sinusoid_images(sinusoids, targets, noise_ratio, rng)
        row = {"template": name, "internal_noise": noise_ratio}
        row["sinusoids"] = find_trial_count(SINUSOID_TRIAL_COUNTS, targets, estimates, mask)
        for whitening, bases in bases_by_whitening.items():
            observers = [
                iterate_component_images(basis, target, noise_ratio, np.random.default_rng(index))
                for index, (basis, target) in enumerate(zip(bases, targets, strict=True))
            ]
            estimates = zip(*observers, strict=True)
            count = find_trial_count(COMPONENT_TRIAL_COUNTS, targets, estimates, mask)
            row[f"whitening {whitening:g}"] = count
        rows.append(row)
    return pd.DataFrame(rows).round(0)


def simulate_guessers(basis, design: str, rng: np.random.Generator) -> list[SubjectTrials]:
    """Return 100 trials for each subject whose responses have no common linear template."""
    trial_count = 100
    subject_count = {"one subject": 1, "4 share images": 4}.get(design, 12)
    shape = (trial_count, basis.coefficient_count)
    shared_coefficients = rng.standard_normal(shape)
    shared_preferences = rng.standard_normal(trial_count)
    subjects = []
    for index in range(subject_count):
        coefficients = rng.standard_normal(shape)
        displays = np.arange(trial_count) + index * trial_count
        is_plus_second = rng.random(trial_count) < 0.5
        # A bias toward one side, and runs of the same response.
        side = rng.normal(0.4, 0.5) + np.convolve(rng.normal(0, 0.6, trial_count), [1] * 3, "same")
        values = np.where(is_plus_second, side, -side)
        if "share" in design:
            coefficients = shared_coefficients
            displays = np.arange(trial_count)
            values += shared_preferences + 0.5
        if "opposite" in design:
            values += rng.choice([-1, 1]) * coefficients[:, :4].sum(axis=1)
        subjects.append(build_pair_trials(coefficients, values > 0, displays, is_plus_second))
    return subjects


def measure_guessers(directory: Path, arguments: argparse.Namespace) -> pd.DataFrame:
    """Return how often the map has a region, and a single subject's accuracy seems above chance."""
    faces = psychexp.generate_stimuli(directory / "faces", 30)
    images = faces.metadata.level_contrasts[faces.pixels[:, ::16, ::16]]
    components = ComponentNoise().create_basis((16, 16), lambda: images)
    cases = [(WhiteBasis((16, 16), 0.1, 1), "one subject")]
    designs = ["one subject", "12 subjects", "4 share images", "12 share images", "12 opposite"]
    cases += [(components, design) for design in designs]
    rng = np.random.default_rng(0)
    rows = []
    for basis, design in cases:
        space = build_feature_space(basis, simulate_guessers(basis, design, rng))
        for seed in range(arguments.studies):
            subjects = simulate_guessers(basis, design, rng)
            estimator = ImageEstimator(basis, space, seed, 199)
            if len(subjects) == 1 and basis is components:
                scores = tabulate_scores({"1": subjects[0]}, *estimator.estimate_all(subjects))
                p = scores.p[0]
                is_above_chance = float(scores.glm_low[0] > 0.5)
            else:
                data, _ = estimator.reduce_trials(subjects, assign_folds(subjects, rng))
                p = estimator.compute_map(subjects, data).p.min()
                is_above_chance = np.nan
            rows.append((type(basis).__name__, design, p <= 0.05, is_above_chance))
    table = pd.DataFrame(rows, columns=["noise", "design", "region", "above_chance"])
    return table.groupby(["noise", "design"], sort=False).mean().round(3).reset_index()


def measure_people(directory: Path, arguments: argparse.Namespace) -> pd.DataFrame:
    """Return the scores of real choices, which are imported as choices between image files."""
    source = SHARED / "data/reverse_correlation"
    noise = np.load(source / "noise.npy").astype(float).reshape(-1, 64, 64)
    noise *= 127 / np.abs(noise).max()
    (directory / "images").mkdir()
    for number, field in enumerate(noise, 1):
        for name, sign in (("ori", 1), ("inv", -1)):
            pixels = np.rint(128 + sign * field).astype(np.uint8)
            Image.fromarray(pixels).save(directory / "images" / f"{number:05}_{name}.png")
    log = pd.read_csv(source / "trials.csv")
    stems = log.stimulus.map("{:05}".format)
    log = log[["subject"]].assign(
        plus=stems + "_ori.png",
        minus=stems + "_inv.png",
        choice=stems + np.where(log.response > 0, "_ori.png", "_inv.png"),
    )
    log.to_csv(directory / "log.csv", index=False)
    stimuli = psychexp.prepare_stimuli(directory / "images", directory / "set", finished="srgb")
    print(f"{len(stimuli)} images have {stimuli.manifest.identity.nunique()} identities.")
    study = psychexp.init(directory / "people", stimuli.folder)
    psychexp.import_logs(
        study, directory / "log.csv", alternatives=["plus", "minus"], response="choice"
    )
    results = psychexp.analyze(study, "classification_images", report=False)
    return results.tables["classification_images"].drop(columns="file").round(3)


def replace_responses(path: Path, regenerator, template: np.ndarray, rng) -> None:
    """Give a simulated session a linear observer's choices, without rendering its images."""
    header = read_session(path).header
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    trials = [record for record in records if record["type"] == "trial"]
    noises = [regenerator.regenerate_trial(header, trial) for trial in trials]
    values = np.array([noise.coefficients[1] for noise in noises]) @ noises[0].basis.project_image(
        template
    )
    for trial, is_second in zip(trials, respond(values, 1, rng).tolist(), strict=True):
        trial["response"] = trial["stimulus"].split("|")[is_second]
        trial["key"] = "fj"[is_second]
    crc = 0
    with path.open("wb") as file:
        for record in records:
            del record["crc"]
            line, crc = encode_record(record, crc)
            file.write(line)


def measure_cost(directory: Path, arguments: argparse.Namespace) -> pd.DataFrame:
    """Return the cost of `analyze` for 100 simulated subjects × 800 trials at 256 px."""
    stimuli = prepare_london(directory, 256)
    study = psychexp.init(directory / "cost", stimuli.folder, "reverse-correlation", seed=0)
    protocol_path = study / "protocol.toml"
    protocol_path.write_text(protocol_path.read_text().replace("faces = 300", "faces = 800"))
    regenerator = NoiseRegenerator(stimuli)
    signs = stimuli.get_label_signs(("female", "male"))
    template = stimuli.pixels[signs > 0].mean(axis=0) - stimuli.pixels[signs < 0].mean(axis=0)
    rng = np.random.default_rng(0)
    for path in psychexp.simulate(study, "guess", subjects=100):
        replace_responses(path, regenerator, template, rng)
    rows = []
    for permutation_count in (0, 999):
        settings = f"[classification_images]\npermutations = {permutation_count}\n"
        (study / "analysis.toml").write_text(settings)
        cost = measure_command("analyze", study, "--only", "classification_images")
        rows.append((permutation_count, cost.wall_s, cost.cpu_s, cost.peak_mb))
    return pd.DataFrame(rows, columns=["permutations", "wall_s", "cpu_s", "peak_mb"]).round(1)


MEASUREMENTS: dict[str, Callable[[Path, argparse.Namespace], pd.DataFrame]] = {
    "trials": measure_trials,
    "guessers": measure_guessers,
    "people": measure_people,
    "cost": measure_cost,
}


def main() -> None:
    """Print a table for each measurement."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MEASUREMENTS))
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--whitening", type=float, nargs="+", default=[ComponentNoise().whitening])
    arguments = parser.parse_args()
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as directory:
            print(MEASUREMENTS[name](Path(directory), arguments).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
