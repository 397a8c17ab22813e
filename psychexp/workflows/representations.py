"""Resolve the names, files, arrays and functions that a user gives as representations."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from psychexp.errors import UserError
from psychexp.files.text import compute_sha256
from psychexp.formatting import format_list
from psychexp.protocol.transformed_set import apply_transforms
from psychexp.rendering.transforms import ImageTransform
from psychexp.representations import REPRESENTATIONS
from psychexp.representations.custom import load_custom_features
from psychexp.representations.spaces import Spaces
from psychexp.workflows.study import Study


class RepresentationRegistry:
    """A registry that gives each of a study's representations the same name in every command.

    Attributes:
        compared: The names of the representations in the model comparison.
        tables: The names of the representations in `[features] tables`.
        files: The files that have been read, by representation name.
        remarks: Warnings for the user.
    """

    def __init__(self, study: Study, custom_sources: Mapping[str, Any] | None = None) -> None:
        self._study = study
        self._sources: dict[str, Any] = {}  # a path, an array or a function for each custom name
        self.files: dict[str, Path] = {}
        self.warnings: list[str] = []
        for name, source in (custom_sources or {}).items():
            if not isinstance(name, str) or not name.strip() or name in [*REPRESENTATIONS, "pca"]:
                raise UserError(f"{name!r} cannot name your own representation. Choose another.")
            self._sources[name] = self._resolve_path(source) if _is_path(source) else source
        custom_names = list(self._sources)
        compared_entries = study.analysis.comparison.representations
        table_entries = study.analysis.features.tables
        self._name_by_entry = self._register_settings_files([*compared_entries, *table_entries])
        self.compared_names = self._resolve_unique_names([*compared_entries, *custom_names])
        self.table_names = self._resolve_unique_names(table_entries)

    def resolve_name(self, source: Any) -> str:
        """Return the name for a name, a path, an array or a function, and register it if new."""
        if isinstance(source, str) and source in self._name_by_entry:
            return self._name_by_entry[source]
        if isinstance(source, str) and self._is_registered(source):
            return source
        if _is_path(source):
            path = self._resolve_path(source)
            return self._register_source(path.name, path)
        if callable(source):
            name = getattr(source, "__name__", "")
            return self._register_source(name if name.isidentifier() else "own function", source)
        # Sessions record the name, so different arrays need different names.
        array_hash = compute_sha256(np.asarray(source).tobytes())
        return self._register_source(f"array {array_hash[:8]}", source)

    def build_spaces(
        self, names: Iterable[str], transforms: Iterable[ImageTransform] = ()
    ) -> Spaces:
        """Return the spaces of the stimuli under `transforms`, with any custom `names` loaded.

        Raises:
            UserError: One of `names` cannot be found.
        """
        stimuli = apply_transforms(self._study.stimuli, transforms)
        training = self._study.training_set
        is_transformed = stimuli is not self._study.stimuli
        if is_transformed and training:
            training = replace(training, study_stimuli=stimuli)
        custom_features = {}
        for name in dict.fromkeys(names):
            if name in REPRESENTATIONS:
                continue
            source = self._sources[name]
            if isinstance(source, Path):
                if not source.is_file():
                    raise _make_not_found_error(name, source)
                self.files[name] = source
            if is_transformed and not callable(source):
                # Precomputed features do not describe the transformed images.
                custom_features[name] = np.empty((0, 0))
            else:
                custom_features[name] = load_custom_features(
                    source, name, stimuli, training, self.warnings.append
                )
        self._warn_about_name_collisions()
        return Spaces(stimuli, self._study.analysis.seed, training, custom_features)

    def _warn_about_name_collisions(self) -> None:
        """Add a warning if a training image has the name of a different image of the study."""
        training = self._study.training_set
        colliding_names = training.list_name_collisions() if training else []
        if colliding_names:
            self.warnings.append(
                f"The training set has other images called {format_list(colliding_names, 3)}, which"
                " are taken as other people. If they are the same, give them one identity in both"
                " manifests, such as person-1."
            )

    def _is_registered(self, name: str) -> bool:
        return name in REPRESENTATIONS or name in self._sources

    def _resolve_unique_names(self, entries: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self.resolve_name, entries)))

    def _register_settings_files(self, entries: Iterable[str]) -> dict[str, str]:
        """Register the `entries` of analysis.toml that are paths, and return the name of each."""
        path_by_entry = {
            entry: _make_absolute(self._study.directory / entry)
            for entry in entries
            if not self._is_registered(entry)
        }
        name_by_path = {
            path: name for name, path in assign_short_names(path_by_entry.values()).items()
        }
        return {
            entry: self._register_source(name_by_path[path], path)
            for entry, path in path_by_entry.items()
        }

    def _register_source(self, name: str, source: Any) -> str:
        """Return the existing name of `source`, or register it under `name`, prefixed if in use."""
        for registered_name, registered_source in self._sources.items():
            are_paths = _is_path(registered_source) and _is_path(source)
            if registered_source is source or (are_paths and registered_source == source):
                return registered_name
        while self._is_registered(name):
            name = f"own {name}"
        self._sources[name] = source
        return name

    def _resolve_path(self, path: str | os.PathLike[str]) -> Path:
        """Resolve a path from outside analysis.toml against the study or the working directory."""
        candidates = [_make_absolute(self._study.directory / path), _make_absolute(Path(path))]
        matches = [candidate for candidate in candidates if candidate.is_file()]
        if not matches:
            raise _make_not_found_error(os.fspath(path), candidates[0])
        if not matches[0].samefile(matches[-1]):
            raise UserError(f"{path} could be {matches[0]} or {matches[-1]}. Give its full path.")
        return matches[0]


def assign_short_names(paths: Iterable[Path]) -> dict[str, Path]:
    """Return the absolute `paths`, each keyed by its shortest unique suffix."""
    absolute_paths = [_make_absolute(path) for path in paths]
    path_by_name = {}
    for path in absolute_paths:
        other_paths = [other_path for other_path in absolute_paths if other_path != path]
        depth = 1
        while any(other_path.parts[-depth:] == path.parts[-depth:] for other_path in other_paths):
            depth += 1
        path_by_name[Path(*path.parts[-depth:]).as_posix()] = path
    return path_by_name


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _make_absolute(path: Path) -> Path:
    """Normalise `path` without resolving symbolic links, so that a link keeps its name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _make_not_found_error(name: str, path: Path) -> UserError:
    return UserError(
        f"There is no representation {name!r}, and no file {path}. Choose from"
        f" {format_list(REPRESENTATIONS, 20)}, or name a table or a .npy file."
    )
