"""The forward pass of DINOv2-small (Oquab et al., 2024), a vision transformer.

Activations `x` are tokens × EMBEDDING_SIZE. A layer's keys in `weights` start with `key_prefix`.
"""

from collections.abc import Mapping

import cv2
import numpy as np

PATCH_SIZE_PX = 14
EMBEDDING_SIZE = 384
HEAD_COUNT = 6
LAYER_COUNT = 12
# Abramowitz & Stegun's 7.1.26 gives erfc to 1.5e-7, several times faster than SciPy's.
_ERFC_P = 0.3275911
_ERFC_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_MIN_EXPONENT = -40  # avoids subnormal numbers, which are slow
_LAYER_NORM_EPSILON = 1e-6  # added to the variance, as in the model's training
_GELU_BLOCK_COUNT = 8  # so that a block of hidden activations fits in the CPU cache

Weights = Mapping[str, np.ndarray]


def gelu(x: np.ndarray) -> np.ndarray:
    """Return x Φ(x), computed as max(x, 0) − |x| Φ(−|x|)."""
    magnitude = np.abs(x)
    t = 1 / (1 + _ERFC_P / 2**0.5 * magnitude)
    tail = _ERFC_COEFFICIENTS[0] / 2 * t
    for coefficient in _ERFC_COEFFICIENTS[1:]:
        tail += coefficient / 2
        tail *= t
    tail *= np.exp(np.maximum(-0.5 * x * x, _MIN_EXPONENT))
    tail *= magnitude
    return np.maximum(x, 0) - tail


def compute_tokens(weights: Weights, image: np.ndarray) -> np.ndarray:
    """Return the normalised last layer: the class token, and then the patches in row-major order.

    `image` is rows × columns × 3 and normalised, with sides that are multiples of PATCH_SIZE_PX.
    """
    x = _embed_patches(weights, image)
    for layer_index in range(LAYER_COUNT):
        key_prefix = f"encoder.layer.{layer_index}"
        attention_input = _apply_layer_norm(weights, f"{key_prefix}.norm1", x)
        attention_output = _apply_attention(weights, f"{key_prefix}.attention", attention_input)
        x += attention_output * weights[f"{key_prefix}.layer_scale1.lambda1"]
        mlp_input = _apply_layer_norm(weights, f"{key_prefix}.norm2", x)
        mlp_output = _apply_mlp(weights, f"{key_prefix}.mlp", mlp_input)
        x += mlp_output * weights[f"{key_prefix}.layer_scale2.lambda1"]
    return _apply_layer_norm(weights, "layernorm", x)


def _embed_patches(weights: Weights, image: np.ndarray) -> np.ndarray:
    """Return the class token and the projected patches, with their position embeddings."""
    row_count = image.shape[0] // PATCH_SIZE_PX
    column_count = image.shape[1] // PATCH_SIZE_PX
    patches = image.astype(np.float32)
    patches = patches.reshape(row_count, PATCH_SIZE_PX, column_count, PATCH_SIZE_PX, 3)
    patches = patches.transpose(0, 2, 4, 1, 3).reshape(row_count * column_count, -1)
    patch_tokens = _apply_linear(weights, "embeddings.patch_embeddings.projection", patches)
    x = np.vstack([weights["embeddings.cls_token"][0], patch_tokens])
    position_embeddings = weights["embeddings.position_embeddings"][0]
    x += _resample_position_embeddings(position_embeddings, row_count, column_count)
    return x


def _resample_position_embeddings(
    embeddings: np.ndarray, row_count: int, column_count: int
) -> np.ndarray:
    """Resample the position `embeddings` of a square grid to `row_count` × `column_count`.

    Row 0 of `embeddings` and of the result is the embedding of the class token, which is copied.
    """
    grid_size = round((len(embeddings) - 1) ** 0.5)
    # Resizing an identity matrix gives the bicubic weights along one axis.
    identity = np.eye(grid_size, dtype=np.float32)
    row_weights = cv2.resize(identity, (grid_size, row_count), interpolation=cv2.INTER_CUBIC)
    column_weights = cv2.resize(identity, (grid_size, column_count), interpolation=cv2.INTER_CUBIC)
    grid = row_weights @ embeddings[1:].reshape(grid_size, -1)
    grid = column_weights @ grid.reshape(row_count, grid_size, EMBEDDING_SIZE)
    return np.vstack([embeddings[0], grid.reshape(-1, EMBEDDING_SIZE)])


def _apply_linear(weights: Weights, key_prefix: str, x: np.ndarray) -> np.ndarray:
    """Return x Wᵀ + b, with the weight matrix W flattened to outputs × inputs."""
    matrix = weights[f"{key_prefix}.weight"]
    output = x @ matrix.reshape(len(matrix), -1).T
    output += weights[f"{key_prefix}.bias"]
    return output


def _apply_layer_norm(weights: Weights, key_prefix: str, x: np.ndarray) -> np.ndarray:
    """Standardise each token of `x`, and apply the learned scale and bias."""
    x = x - x.mean(axis=1, keepdims=True)
    x /= np.sqrt((x * x).mean(axis=1, keepdims=True) + _LAYER_NORM_EPSILON)
    return x * weights[f"{key_prefix}.weight"] + weights[f"{key_prefix}.bias"]


def _apply_attention(weights: Weights, key_prefix: str, x: np.ndarray) -> np.ndarray:
    """Apply multi-head scaled dot-product attention, and its output projection."""

    def project_to_heads(projection_name: str) -> np.ndarray:
        projection = _apply_linear(weights, f"{key_prefix}.attention.{projection_name}", x)
        return projection.reshape(len(x), HEAD_COUNT, -1).swapaxes(0, 1)

    query = project_to_heads("query")
    key = project_to_heads("key")
    value = project_to_heads("value")
    scores = (query * (EMBEDDING_SIZE / HEAD_COUNT) ** -0.5) @ key.swapaxes(1, 2)
    scores -= scores.max(axis=2, keepdims=True)
    np.maximum(scores, _MIN_EXPONENT, out=scores)
    np.exp(scores, out=scores)
    head_outputs = scores @ value / scores.sum(axis=2, keepdims=True)
    concatenated_heads = head_outputs.swapaxes(0, 1).reshape(x.shape)
    return _apply_linear(weights, f"{key_prefix}.output.dense", concatenated_heads)


def _apply_mlp(weights: Weights, key_prefix: str, x: np.ndarray) -> np.ndarray:
    """Apply two linear layers to each token of `x`, with a GELU between them."""
    hidden_activations = _apply_linear(weights, f"{key_prefix}.fc1", x)
    for block in np.array_split(hidden_activations, _GELU_BLOCK_COUNT):
        block[:] = gelu(block)
    return _apply_linear(weights, f"{key_prefix}.fc2", hidden_activations)
