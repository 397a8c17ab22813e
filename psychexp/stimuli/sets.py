"""A stimulus set on disk: images, `manifest.csv`, `set.toml` and a contact sheet."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import cv2
import numpy as np
import pandas as pd

from psychexp.errors import UnavailableError, UserError
from psychexp.files.atomic_write import stage_directory, write_table, write_text
from psychexp.files.images import encode_png
from psychexp.files.tables import read_table
from psychexp.files.text import compute_sha256, read_bytes
from psychexp.formatting import format_list
from psychexp.parallel import map_in_threads
from psychexp.stimuli.contact_sheet import CONTACT_SHEET, MAX_LARGE_THUMBNAILS, write_sheet
from psychexp.stimuli.duplicates import Thumbnail, make_thumbnail, merge_near_duplicates
from psychexp.stimuli.identities import check_label_conflicts, compute_fingerprint, merge_identities
from psychexp.stimuli.identity_columns import find_identity_column, list_identifying_columns
from psychexp.stimuli.manifest import (
    REQUIRED_COLUMNS,
    list_file_fingerprints,
    read_manifest,
    select_user_columns,
)
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.names import normalize_names

LANDMARKS_FILE_NAME = "landmarks.csv"
SOURCE_DIRECTORY_NAME = "source"  # the subdirectory in which a set of morphs stores its source set
CODEC_NOISE_LEVELS = 3  # the tolerated deviation from the background in a finished image


FunctionT = TypeVar("FunctionT", bound=Callable)


class _DecodedImages(NamedTuple):
    pixels: np.ndarray  # images × rows × columns, in 8-bit grey levels
    fingerprints: list[str]  # of the images before their conversion to grey


@dataclass(frozen=True)
class StimulusSet:
    """The images in `folder`, with their manifest and metadata. Pixels are decoded on demand."""

    folder: Path
    manifest: pd.DataFrame
    metadata: StimulusSetMetadata

    @classmethod
    def load(cls, directory: Path, categories: Sequence[str] | None = None) -> Self:
        """Load a set. Labels are spelt as in `categories`, and copies share one identity.

        Raises:
            UserError: `directory` has no manifest.csv.
        """
        manifest_path = directory / "manifest.csv"
        if not manifest_path.is_file():
            raise UserError(
                f"{directory} is not a stimulus set: it has no manifest.csv. "
                "Make one with `psychexp stimuli prepare` or `psychexp stimuli generate`."
            )
        manifest = read_manifest(manifest_path, categories or ())
        stimuli = cls(directory, manifest, StimulusSetMetadata.load(directory / "set.toml"))
        if stimuli._has_unchecked_identities:
            return stimuli._infer_identity_column()
        return stimuli

    def __len__(self) -> int:
        return len(self.manifest)

    @cached_property
    def cache(self) -> dict[Hashable, Any]:
        """The results of the functions that are marked `@cache_by_stimuli`."""
        return {}

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each image file, by stimulus name."""
        return dict(zip(self.manifest.stimulus, self.manifest.sha256, strict=True))

    def normalize_stimulus_names(self, names: Iterable[str]) -> list[str]:
        """Return stimulus names from a log or session as the manifest has them (001 for 1)."""
        return normalize_names(names, self.manifest.stimulus)

    @cached_property
    def identities(self) -> dict[str, str]:
        """The identity of each stimulus, by name.

        Files with different bytes but equal pixels are merged too, which requires decoding them.
        """
        identities = merge_identities(self.manifest.identity, self._fingerprints)
        if self._has_unchecked_identities:
            with suppress(UserError):
                continua = self.manifest.get("continuum", ())
                identities = merge_near_duplicates(identities, self._make_thumbnails(), continua)
        return dict(zip(self.manifest.stimulus, identities, strict=True))

    @property
    def person_names(self) -> dict[str, str]:
        """`identities`, also merged where images have the same value in the `person_column`."""
        if self.metadata.person_column not in self.manifest:
            return self.identities
        values = self.manifest[self.metadata.person_column]
        # An empty cell gets a unique key, so that it merges nothing.
        keys = [value.casefold() or f"/{index}" for index, value in enumerate(values)]
        merged_identities = merge_identities(self.identities.values(), keys)
        return dict(zip(self.identities, merged_identities, strict=True))

    @property
    def identity_notice(self) -> str:
        """A description of the `person_column` for the report, or "" if there is none."""
        if self.metadata.person_column not in self.manifest:
            return ""
        return (
            f"The column {self.metadata.person_column!r} of manifest.csv could say who is in each"
            " image, so it is used as the identity and not as a condition. If each image shows"
            ' another person, add identity_column = "none" to set.toml.'
        )

    @property
    def groups(self) -> np.ndarray:
        """The cross-validation group of each image: one integer for each person."""
        return pd.factorize(pd.Series(self.person_names))[0]

    @property
    def is_untransformed(self) -> np.ndarray:
        """A mask of the images that no condition has transformed. Models train only on these."""
        return np.ones(len(self), bool)

    def check_labels(self) -> None:
        """Raise a UserError if an image has two labels. Call it before presenting or training."""
        check_label_conflicts(
            self.manifest.stimulus,
            self.manifest.label,
            self._fingerprints,
            self.folder / "manifest.csv",
        )

    def get_label_signs(self, categories: tuple[str, ...]) -> np.ndarray:
        """Return for each image −1 for the first category, +1 for the second, and otherwise 0.

        Raises:
            UnavailableError: `categories` is not a pair.
        """
        if len(categories) != 2:
            raise UnavailableError(
                f"A binary decision rule needs a pair of categories; got {len(categories)}:"
                f" {format_list(categories)}."
            )
        self.check_labels()
        labels = np.array(normalize_names(self.manifest.label, categories))
        return (labels == categories[1]).astype(float) - (labels == categories[0])

    @property
    def pixels(self) -> np.ndarray:
        """All images in grey levels (images × rows × columns), each checked against its hash."""
        return self._decoded_images.pixels

    def image(self, index: int) -> np.ndarray:
        """Return an image as it is presented: rows × columns, or rows × columns × RGB.

        Colour images are not cached, to save memory.
        """
        return self._read_image(index) if self.metadata.colour else self.pixels[index]

    @cached_property
    def face_width_fraction(self) -> float:
        """The median width of the faces over the image width. It is 1 with no surround."""
        if self.metadata.face_width_fraction:
            return self.metadata.face_width_fraction
        tolerance = 0 if self.metadata.is_masked else CODEC_NOISE_LEVELS
        widths_px = []
        for image in self.pixels:
            is_foreground = (
                np.abs(image.astype(np.int16) - self.metadata.background_level) > tolerance
            )
            columns = np.flatnonzero(is_foreground.any(axis=0))
            widths_px.append(np.ptp(columns) + 1 if len(columns) else image.shape[1])
        return float(np.median(widths_px) / self.pixels.shape[2])

    @cached_property
    def landmarks(self) -> np.ndarray:
        """The landmarks (images × points × (x, y)) in pixels. The first two are the pupils.

        Raises:
            UnavailableError: The set has no landmarks, or lacks those of some image.
        """
        path = self.folder / LANDMARKS_FILE_NAME
        if not path.exists():
            raise UnavailableError(
                f"The set {self.folder.name} has no landmarks. They come from `stimuli prepare`,"
                " when it finds the faces or has .tem files."
            )
        table = read_table(path, ["stimulus"])
        names = self.normalize_stimulus_names(table.cells.pop(table.require_column("stimulus")))
        if missing_names := set(self.manifest.stimulus) - set(names):
            raise UnavailableError(
                f"There are no landmarks for {format_list(sorted(missing_names))}."
            )
        coordinates = table.parse_matrix(list(table.cells))
        row_by_name = {name: row for row, name in enumerate(names)}
        return coordinates[self.manifest.stimulus.map(row_by_name)].reshape(len(self), -1, 2)

    @property
    def _has_unchecked_identities(self) -> bool:
        return self.metadata.identity_column is None and not self.metadata.synthetic

    def _infer_identity_column(self) -> Self:
        """Return a copy that treats a possible identity column as one, which prevents leakage.

        The column enters `person_names` and not `identities`, so trial plans stay feasible.
        """
        columns = select_user_columns(self.manifest)
        identities = self.manifest.identity
        inferred_column = None
        if identities.isin(self.manifest.stimulus).all():
            with suppress(UserError):  # a damaged image stops only the commands that need pixels
                inferred_column = find_identity_column(
                    columns, self.manifest.label, self._make_thumbnails
                )
        person_column = self.metadata.person_column
        if inferred_column:
            person_column = inferred_column.name
            identities = columns[inferred_column.name]
        private_columns = list_identifying_columns(columns, identities)
        conditions = tuple(name for name in self.metadata.conditions if name not in private_columns)
        update = {"conditions": conditions, "person_column": person_column}
        return replace(self, metadata=self.metadata.model_copy(update=update))

    def _make_thumbnails(self) -> list[Thumbnail]:
        return [make_thumbnail(self.metadata.convert_to_srgb(image)) for image in self.pixels]

    @cached_property
    def _fingerprints(self) -> list[str]:
        # A damaged image stops only the commands that need pixels.
        with suppress(UserError):
            return self._decoded_images.fingerprints
        return list_file_fingerprints(self.manifest)

    @cached_property
    def _decoded_images(self) -> _DecodedImages:
        """The grey pixels and the fingerprint of every image. All must have the same size."""
        image_shape = self._read_image(0).shape[:2]
        pixels = np.empty((len(self), *image_shape), np.uint8)

        def decode_image(index: int) -> str:
            image = self._read_image(index)
            if image.shape[:2] != image_shape:
                path = self.folder / self.manifest.file[index]
                raise UserError(
                    f"{path} is not an image of the set's size. Expected {image_shape[1]} ×"
                    f" {image_shape[0]} px; got {image.shape[1]} × {image.shape[0]}."
                )
            pixels[index] = self.metadata.convert_to_grey(image)
            return compute_fingerprint(image)

        fingerprints = map_in_threads(decode_image, range(len(self)), "Reading images")
        return _DecodedImages(pixels, fingerprints)

    def _read_image(self, index: int) -> np.ndarray:
        """Decode an image file as grey or RGB, after checking its hash."""
        path = self.folder / self.manifest.file[index]
        content = read_bytes(path)
        if compute_sha256(content) != self.manifest.sha256[index].lower():
            raise UserError(
                f"{path} differs from the image in manifest.csv. "
                "Restore it, or prepare a new set and start a new study."
            )
        mode = cv2.IMREAD_COLOR if self.metadata.colour else cv2.IMREAD_GRAYSCALE
        image = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
        if image is None:
            raise UserError(f"{path} is not an image of the set's size.")
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if self.metadata.colour else image


def write_set(
    output_directory: Path,
    pixels: np.ndarray | list[np.ndarray],
    rows: pd.DataFrame,
    metadata: StimulusSetMetadata,
    landmarks: Sequence[np.ndarray | None] = (),
    add_files: Callable[[Path], object] = lambda directory: None,
) -> StimulusSet:
    """Write a new stimulus set atomically, and return it.

    Args:
        output_directory: The directory to create.
        pixels: The 8-bit images, grey or RGB.
        rows: The manifest columns `stimulus`, `label` and `identity`, and any others.
        metadata: The contents of set.toml.
        landmarks: For each image, points × (x, y) in pixels, or None.
        add_files: Called with the staging directory, to write further files.
    """
    fingerprints = [compute_fingerprint(image) for image in pixels]
    check_label_conflicts(rows.stimulus, rows.label, fingerprints, "The labels")
    file_names = [f"{name}.png" for name in rows.stimulus]
    manifest = rows.assign(identity=merge_identities(rows.identity, fingerprints), file=file_names)
    with stage_directory(output_directory) as staging_directory:

        def write_image(index: int) -> str:
            content = encode_png(pixels[index])
            (staging_directory / file_names[index]).write_bytes(content)
            return compute_sha256(content)

        manifest["sha256"] = map_in_threads(write_image, range(len(file_names)), "Saving images")
        columns = [*REQUIRED_COLUMNS, *manifest.columns.drop(list(REQUIRED_COLUMNS))]
        write_table(staging_directory / "manifest.csv", manifest[columns])
        comment = "Facts about this stimulus set, written with its images."
        metadata.save(staging_directory / "set.toml", comment)
        write_sheet(
            staging_directory / CONTACT_SHEET,
            lambda index: metadata.convert_to_srgb(pixels[index]),
            titles=(manifest.stimulus + " " + manifest.label).tolist(),
            width_px=128 if len(manifest) <= MAX_LARGE_THUMBNAILS else 64,
        )
        _write_landmarks(staging_directory / LANDMARKS_FILE_NAME, manifest.stimulus, landmarks)
        add_files(staging_directory)
        if metadata.credit:
            write_text(staging_directory / "CREDIT.txt", metadata.credit + "\n")
    return StimulusSet.load(output_directory)


def _write_landmarks(
    path: Path, names: Iterable[str], landmarks: Sequence[np.ndarray | None]
) -> None:
    """Write a row (stimulus, x0, y0, x1, …) for each image that has landmarks, if any has."""
    coordinates_by_name = {
        name: points.ravel()
        for name, points in zip(names, landmarks, strict=False)
        if points is not None
    }
    if not coordinates_by_name:
        return
    coordinates = np.array(list(coordinates_by_name.values())).round(2)
    point_count = coordinates.shape[1] // 2
    columns = [f"{axis}{point}" for point in range(point_count) for axis in "xy"]
    table = pd.DataFrame(coordinates, columns=columns)
    table.insert(0, "stimulus", list(coordinates_by_name))
    write_table(path, table)


def cache_by_stimuli(function: FunctionT) -> FunctionT:
    """Decorate `function(stimuli, *arguments)` so that all sessions on one set share its result.

    Callers must not modify the result.
    """

    @wraps(function)
    def call_cached(stimuli: StimulusSet, *arguments: Hashable) -> Any:
        key = (function.__module__, function.__qualname__, arguments)  # which can be pickled
        if key not in stimuli.cache:
            stimuli.cache[key] = function(stimuli, *arguments)
        return stimuli.cache[key]

    return cast(FunctionT, call_cached)
