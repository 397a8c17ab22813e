"""A DINOv2-small forward pass for simulated observers, which shares no code with psychexp."""

from functools import cache

import cv2
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from scipy.special import erf, softmax

REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
PATCH_PX = 14
GRID_SIZE = 16  # patches along each side of the input
HEAD_COUNT = 6
LAYER_COUNT = 12
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_SD = (0.229, 0.224, 0.225)


@cache
def load_weights():
    return load_file(
        hf_hub_download("facebook/dinov2-small", "model.safetensors", revision=REVISION)
    )


def apply_linear(weights, name, inputs):
    return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def apply_layer_norm(weights, name, inputs):
    centred = inputs - inputs.mean(axis=-1, keepdims=True)
    scaled = centred / np.sqrt(centred.var(axis=-1, keepdims=True) + 1e-6)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def apply_attention(weights, name, tokens):
    query, key, value = (
        apply_linear(weights, f"{name}.attention.{part}", tokens)
        .reshape(len(tokens), HEAD_COUNT, -1)
        .swapaxes(0, 1)
        for part in ("query", "key", "value")
    )
    attention = softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5, axis=-1)
    attended = (attention @ value).swapaxes(0, 1).reshape(tokens.shape)
    return apply_linear(weights, f"{name}.output.dense", attended)


def apply_block(weights, name, tokens):
    normalized = apply_layer_norm(weights, f"{name}.norm1", tokens)
    attended = apply_attention(weights, f"{name}.attention", normalized)
    tokens = tokens + weights[f"{name}.layer_scale1.lambda1"] * attended
    normalized = apply_layer_norm(weights, f"{name}.norm2", tokens)
    hidden = apply_linear(weights, f"{name}.mlp.fc1", normalized)
    output = apply_linear(weights, f"{name}.mlp.fc2", hidden * (1 + erf(hidden / 2**0.5)) / 2)
    return tokens + weights[f"{name}.layer_scale2.lambda1"] * output


def interpolate_positions(weights):
    """Return the position embeddings of the class token and of `GRID_SIZE`² patches."""
    stored = weights["embeddings.position_embeddings"][0]
    side = round((len(stored) - 1) ** 0.5)
    planes = np.ascontiguousarray(stored[1:].T).reshape(-1, side, side)
    size = (GRID_SIZE, GRID_SIZE)
    resized = [cv2.resize(plane, size, interpolation=cv2.INTER_CUBIC).ravel() for plane in planes]
    return np.vstack([stored[:1], np.transpose(resized)])


def embed_patches(weights, image):
    """Return the class token and the patch tokens of a greyscale `image`, from 0 to 255."""
    size = (GRID_SIZE * PATCH_PX,) * 2
    grey = cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA) / 255
    colour = ((grey[..., None] - IMAGENET_MEAN) / IMAGENET_SD).astype(np.float32)
    blocks = colour.reshape(GRID_SIZE, PATCH_PX, GRID_SIZE, PATCH_PX, 3)
    patches = blocks.transpose(0, 2, 4, 1, 3).reshape(GRID_SIZE**2, -1)
    name = "embeddings.patch_embeddings.projection"
    kernels = weights[f"{name}.weight"]
    embedded = patches @ kernels.reshape(len(kernels), -1).T + weights[f"{name}.bias"]
    return np.vstack([weights["embeddings.cls_token"][0], embedded])


def compute_features(images):
    """Return images × 768: the class token, and the mean token of the central quarter."""
    weights = load_weights()
    positions = interpolate_positions(weights)
    centre = slice(GRID_SIZE // 4, -GRID_SIZE // 4)
    rows = []
    for image in images:
        tokens = embed_patches(weights, image) + positions
        for layer in range(LAYER_COUNT):
            tokens = apply_block(weights, f"encoder.layer.{layer}", tokens)
        tokens = apply_layer_norm(weights, "layernorm", tokens)
        patches = tokens[1:].reshape(GRID_SIZE, GRID_SIZE, -1)
        rows.append(np.append(tokens[0], patches[centre, centre].mean(axis=(0, 1))))
    return np.array(rows, float)
