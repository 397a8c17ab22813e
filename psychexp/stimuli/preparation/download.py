"""Download a public photo set that a built-in recipe describes, and prepare it."""

from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import pandas as pd
import pooch

from psychexp.errors import UserError
from psychexp.files.atomic_write import require_empty_directory, write_table
from psychexp.files.model_cache import get_cache_directory
from psychexp.files.settings import get_builtin_directory, read_toml
from psychexp.files.tables import read_table
from psychexp.formatting import format_list
from psychexp.parallel import map_in_threads
from psychexp.stimuli.preparation.pipeline import prepare_set
from psychexp.stimuli.sets import StimulusSet


def download_set(
    name: str,
    output_directory: Path,
    mirror_url: str | None = None,
    cache_directory: Path | None = None,
) -> StimulusSet:
    """Download the photos of the recipe `name`, verify them, and prepare a stimulus set.

    `cache_directory` defaults to the user's cache, or to a temporary one if that is read-only.

    Raises:
        UserError: There is no recipe `name`.
    """
    recipe_directory = get_builtin_directory("stimuli")
    recipe_names = sorted(path.stem for path in recipe_directory.glob("*.sha256"))
    if name not in recipe_names:
        raise UserError(
            f"There is no set {name!r} to download. Choose from {format_list(recipe_names)}."
        )
    require_empty_directory(output_directory)
    if cache_directory is None:
        cache_directory = get_cache_directory()
        if not _try_create_writable_directory(cache_directory / name):
            with TemporaryDirectory() as temporary_directory:
                return download_set(name, output_directory, mirror_url, Path(temporary_directory))

    recipe = read_toml(recipe_directory / f"{name}.toml")
    base_url = (mirror_url or recipe["url"]).rstrip("/") + "/"
    registry_path = recipe_directory / f"{name}.sha256"
    directory = _download_files(base_url, registry_path, cache_directory / name)

    photo_table = read_table(directory / recipe["info"]).cells
    file_names = photo_table[recipe["id_column"]] + recipe["file_suffix"]
    labels = pd.DataFrame({"file": file_names, "label": photo_table[recipe["label_column"]]})
    labels_path = directory / "labels.csv"
    write_table(labels_path, labels)
    photo_directory = directory / recipe["photos"]
    return prepare_set(photo_directory, output_directory, labels_path, credit=recipe["credit"])


def _try_create_writable_directory(directory: Path) -> bool:
    """Create `directory` if necessary, and return whether a file can be written in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


def _download_files(base_url: str, registry_path: Path, directory: Path) -> Path:
    """Fetch the registry's files that `directory` lacks, and return its absolute path."""
    downloader = pooch.create(directory, base_url, retry_if_failed=1)
    downloader.load_registry(registry_path)
    pooch.get_logger().setLevel("WARNING")
    for file_name in downloader.registry_files:
        (downloader.abspath / file_name).parent.mkdir(parents=True, exist_ok=True)

    def fetch_file(file_name: str) -> None:
        try:
            downloader.fetch(file_name)
        except (OSError, ValueError) as error:
            raise UserError(
                f"Could not get {base_url}{file_name}: {error}\n"
                "Check the connection and run the command again; finished files are kept."
            ) from None

    map_in_threads(fetch_file, downloader.registry_files, "Downloading")
    return downloader.abspath
