"""Factories for small stimulus sets."""

import numpy as np
import pandas as pd
from PIL import Image

import psychexp


def make_finished_set(
    output_directory, images, encoding="srgb", labels=("female", "male"), names=None, **columns
):
    """Make a set with the pixels of `images`, cycling through `labels`.

    `columns` are added to the labels table.
    """
    photo_directory = output_directory.with_name(f"{output_directory.name}-photos")
    photo_directory.mkdir(parents=True)
    names = names or [f"{index:03d}" for index in range(len(images))]
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image).save(photo_directory / f"{name}.png")
    table = {
        "file": [f"{name}.png" for name in names],
        "label": [labels[index % len(labels)] for index in range(len(images))],
    }
    labels_path = photo_directory / "labels.csv"
    pd.DataFrame(table | columns).to_csv(labels_path, index=False)
    return psychexp.prepare_stimuli(
        photo_directory, output_directory, labels_path, finished=encoding
    )


def make_colour_set(directory, size_px, image_count=12, **columns):
    """Make a masked, equated colour set of reddish noise. `columns` go into the labels table."""
    photo_directory = directory / "photos"
    photo_directory.mkdir()
    for index in range(image_count):
        noise = np.random.default_rng(index).uniform(0.7, 1.3, (8, 8, 3)) * (120, 90, 70)
        image = Image.fromarray(np.uint8(noise)).resize((size_px, size_px))
        image.save(photo_directory / f"{index}.png")
    table = {"file": range(image_count), "label": ["a", "b"] * (image_count // 2)}
    labels_path = directory / "labels.csv"
    pd.DataFrame(table | columns).to_csv(labels_path, index=False)
    return psychexp.prepare_stimuli(
        photo_directory,
        directory / "set",
        labels=labels_path,
        aligned=True,
        colour=True,
        size=size_px,
        say=lambda message: None,
    )
