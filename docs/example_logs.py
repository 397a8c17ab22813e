"""Write jatos_results.txt: a simulated JATOS export of a jsPsych study, for the analyst's tutorial.

python docs/example_logs.py

Twenty simulated observers categorise images of cats and dogs. Blurred images have a lower d′ and a
longer RT.
"""

import json
from itertools import product
from pathlib import Path

import numpy as np

SUBJECT_COUNT = 20
IMAGES_PER_ANIMAL = 20
D_PRIME_BY_QUALITY = {"sharp": 2.0, "blurred": 1.2}
MEDIAN_RT_MS_BY_QUALITY = {"sharp": 600, "blurred": 680}
KEY_BY_ANIMAL = {"cat": "f", "dog": "j"}


def simulate_subject(subject_id: str, rng: np.random.Generator) -> list[dict]:
    """Return one subject's jsPsych trials: each image at each quality, in a random order."""
    image_numbers = range(1, IMAGES_PER_ANIMAL + 1)
    design = list(product(D_PRIME_BY_QUALITY, KEY_BY_ANIMAL, image_numbers))
    d_prime_offset = rng.normal(0, 0.3)
    bias = rng.normal(0, 0.2)
    trials = []
    for trial_index, design_index in enumerate(rng.permutation(len(design))):
        quality, animal, image_number = design[design_index]
        d_prime = D_PRIME_BY_QUALITY[quality] + d_prime_offset
        mean_evidence = d_prime / 2 if animal == "dog" else -d_prime / 2
        evidence = rng.normal(mean_evidence + bias)
        response = "dog" if evidence > 0 else "cat"
        rt_ms = MEDIAN_RT_MS_BY_QUALITY[quality] * rng.lognormal(0, 0.25)
        trials.append(
            {
                "trial_type": "image-keyboard-response",
                "trial_index": trial_index,
                "subject": subject_id,
                "stimulus": f"img/{animal}{image_number:02d}.jpg",
                "animal": animal,
                "quality": quality,
                "response": KEY_BY_ANIMAL[response],
                "rt": round(rt_ms),
            }
        )
    return trials


def main() -> None:
    rng = np.random.default_rng(1)
    lines = []
    for subject_number in range(1, SUBJECT_COUNT + 1):
        trials = simulate_subject(f"sim{subject_number:02d}", rng)
        lines.append(json.dumps(trials))
    Path("jatos_results.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
