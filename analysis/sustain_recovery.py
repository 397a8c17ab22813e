"""Simulate SUSTAIN learners on three of Shepard's six types, and recover their parameters."""

from dataclasses import replace

import numpy as np

from psychexp.models import SustainParameters, SustainTask, fit_sustain

LEARNER_COUNT = 60
BLOCK_COUNT = 12

# Items × dimensions: every combination of three binary features.
items = np.array([[a, b, c] for a in (0, 1) for b in (0, 1) for c in (0, 1)])
labels_by_type = {
    "I": items[:, 0],
    "II": items[:, 0] ^ items[:, 1],
    "IV": (items.sum(axis=1) > 1).astype(int),
}
true_parameters = SustainParameters(r=5.0, beta=2.0, d=8.0, eta=0.15)
rng = np.random.default_rng(0)

tasks = []
for labels in labels_by_type.values():
    # Each block presents every item once, in a random order.
    blocks = np.tile(np.arange(len(items)), (LEARNER_COUNT, BLOCK_COUNT, 1))
    orders = rng.permuted(blocks, axis=2).reshape(LEARNER_COUNT, -1)
    task = SustainTask(items, labels, orders, levels=2)
    second_label_probabilities = task.probabilities(true_parameters)[..., 1]
    choices = rng.random(orders.shape) < second_label_probabilities
    tasks.append(replace(task, choices=choices.astype(int)))

fitted_parameters, loss = fit_sustain(tasks)
print("true  ", true_parameters[:4])
print("fitted", np.round(fitted_parameters[:4], 2))
