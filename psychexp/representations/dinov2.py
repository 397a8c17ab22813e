"""Image embeddings from DINOv2-small, a network that was trained without labels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from psychexp.files.cache import hash_inputs, read_entry, write_entry
from psychexp.files.model_cache import get_cache_directory
from psychexp.parallel import map_in_threads
from psychexp.representations.images import Images
from psychexp.representations.transformer import PATCH_SIZE_PX, compute_tokens
from psychexp.representations.weights import HubFile
from psychexp.representations.windows import make_windows

WEIGHTS = HubFile(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "model.safetensors",
    88_249_960,
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
INPUT_SIZE_PX = 224
CACHE_VERSION = "dinov2-4"  # increment whenever the result of `embed_image` changes
# The normalisation of the RGB channels in the network's training.
_CHANNEL_MEANS = (0.485, 0.456, 0.406)
_CHANNEL_SDS = (0.229, 0.224, 0.225)


class Embedding(NamedTuple):
    """The network's features of one image."""

    whole: np.ndarray  # the class token, and the mean token of the centre, where people look
    regions: np.ndarray  # regions × features: the mean token in each window, in half precision


def load_weights() -> dict[str, np.ndarray]:
    """Return the network's parameters by name. The first use downloads them."""
    from safetensors.numpy import load_file

    return load_file(WEIGHTS.fetch())


def embed_image(weights: Mapping[str, np.ndarray], image: np.ndarray) -> Embedding:
    """Return the features of an sRGB image.

    The image keeps its aspect ratio and is not cropped. It is resized to about INPUT_SIZE_PX².
    """
    grid_size = INPUT_SIZE_PX // PATCH_SIZE_PX
    sqrt_aspect_ratio = (image.shape[0] / image.shape[1]) ** 0.5
    row_count, column_count = (
        min(max(round(grid_size * scale), 1), grid_size**2)
        for scale in (sqrt_aspect_ratio, 1 / sqrt_aspect_ratio)
    )
    input_size_px = (column_count * PATCH_SIZE_PX, row_count * PATCH_SIZE_PX)
    resized_image = Image.fromarray(image).resize(input_size_px, Image.Resampling.BICUBIC)
    normalized_image = (np.asarray(resized_image) / 255 - _CHANNEL_MEANS) / _CHANNEL_SDS
    tokens = compute_tokens(weights, normalized_image)

    patch_tokens = tokens[1:].reshape(row_count, column_count, -1)
    top = row_count // 4
    left = column_count // 4
    central_tokens = patch_tokens[top : row_count - top, left : column_count - left]
    whole = np.concatenate([tokens[0], central_tokens.mean(axis=(0, 1))])
    windows = make_windows(row_count, column_count)
    windows /= windows.sum(axis=(1, 2), keepdims=True)
    return Embedding(whole, np.tensordot(windows, patch_tokens, 2).astype(np.float16))


def compute_dinov2_features(images: Images, seed: int) -> np.ndarray:
    """Return images × features of the whole image."""
    return np.array([embedding.whole for embedding in _load_or_embed_images(images)])


def compute_region_features(images: Images) -> np.ndarray:
    """Return regions × images × features."""
    return np.stack([embedding.regions for embedding in _load_or_embed_images(images)], axis=1)


def _load_or_embed_images(images: Images) -> list[Embedding]:
    """Return each image's embedding, which is cached by content across studies and releases."""
    cache_directory = get_cache_directory() / "features" / CACHE_VERSION
    keys = [hash_inputs(images.get_srgb_image(index)) for index in range(len(images))]
    embeddings = {}
    index_by_missing_key = {}
    for index, key in enumerate(keys):
        if entry := read_entry(cache_directory / key):
            embeddings[key] = Embedding(*entry)
        else:
            index_by_missing_key[key] = index
    if index_by_missing_key:
        weights = load_weights()

        def compute_embedding(key: str) -> None:
            embeddings[key] = embed_image(weights, images.get_srgb_image(index_by_missing_key[key]))
            write_entry(cache_directory / key, embeddings[key])

        with threadpool_limits(1):
            map_in_threads(compute_embedding, list(index_by_missing_key), "Running DINOv2")
    return [embeddings[key] for key in keys]
