"""Render a synthetic face: a shaded depth map multiplied by an albedo map.

Lengths are in standard pixels from the image's centre, and y grows downward. The face is
symmetric, so `x` is the distance from its midline. Arrays `x` (1 × columns) and `y` (rows × 1)
broadcast over the face's bounding box.
"""

from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from psychexp.stimuli.preparation import contour
from psychexp.stimuli.preparation.alignment import AlignedFace

IMAGE_SHAPE = (contour.STANDARD_SIZE_PX, contour.STANDARD_SIZE_PX)
_COORDINATES = (np.arange(contour.STANDARD_SIZE_PX) - contour.STANDARD_CENTRE_PX).astype(np.float32)
_MARGIN_PX = 5  # around the outline, for the gradient and the blur

Region = tuple[slice, slice]


class FaceTraits(SimpleNamespace):
    """One float attribute for each entry of `stimuli/face_traits.toml`."""


def render_face(traits: FaceTraits, rng: np.random.Generator) -> AlignedFace:
    """Return the face with these `traits`. `rng` gives the texture of its surface and skin."""
    radii = _compute_outline(traits)
    region = contour.compute_bounding_box(radii, margin_px=_MARGIN_PX)
    rows, columns = region
    y = _COORDINATES[rows, None]
    image_x = _COORDINATES[None, columns]
    x = np.abs(image_x - traits.turn)
    distances, _ = contour.get_polar_grid()
    relative_radius = distances[region] / contour.interpolate_radii(radii, region=region)

    depth = _compute_depth(traits, x, y, relative_radius.astype(np.float32))
    shading = _compute_shading(traits, depth + 0.8 * _sample_noise(rng, 9, region))
    albedo = _compute_skin_albedo(traits, x, y, region, rng)
    albedo *= 2**traits.skin_tone
    albedo = _add_mouth(albedo, traits, x, y)
    albedo = _add_eyes(albedo, traits, x, y, image_x)

    image = np.zeros(IMAGE_SHAPE, np.float32)
    image[region] = cv2.GaussianBlur((shading * albedo).astype(np.float32), (0, 0), 0.6)
    return AlignedFace(image, radii, _compute_landmarks(traits, radii))


def _compute_outline(traits: FaceTraits) -> np.ndarray:
    """Return a superellipse of the standard area, with separate exponents above and below."""
    sines = np.sin(contour.ANGLES)
    exponents = np.where(sines > 0, traits.jaw, traits.forehead)
    horizontal_terms = np.abs(np.cos(contour.ANGLES) / traits.aspect) ** exponents
    vertical_terms = np.abs(sines) ** exponents
    radii = (horizontal_terms + vertical_terms) ** (-1 / exponents)
    return radii * contour.compute_standard_scale(radii)


def _compute_depth(
    traits: FaceTraits, x: np.ndarray, y: np.ndarray, relative_radius: np.ndarray
) -> np.ndarray:
    """Return the depth map. `relative_radius` is 0 at the centre and 1 on the outline."""
    nose_position = ((y - traits.eye_y + 8) / (traits.nose_y - traits.eye_y + 3)).clip(0, 1)
    ridge_width = 7 + 0.3 * traits.nose_width * nose_position
    ridge_profile = np.exp(-((x / ridge_width) ** 2).clip(0, 30))
    brow_y = traits.eye_y - traits.brow_gap - 2
    lower_lip_y = traits.mouth_y + 0.6 * traits.lips

    head = 62 * np.sqrt((1.25 - relative_radius**2).clip(0.01))
    brow_ridges = traits.brow_ridge * _gaussian(x, y, traits.eye_x - 6, brow_y, 32, 10)
    eye_sockets = traits.socket * _gaussian(x, y, traits.eye_x - 6, traits.eye_y - 1, 22, 14)
    eyeballs = 4 * _gaussian(x, y, traits.eye_x, traits.eye_y, 15, 10)
    nose = traits.nose_height * nose_position * ridge_profile * _sigmoid((traits.nose_y - y) / 5)
    nose_tip = 4 * _gaussian(x, y, 0, traits.nose_y - 8, 9, 8)
    nose_wings = 6 * _gaussian(x, y, traits.nose_width - 5, traits.nose_y - 5, 6, 7)
    cheeks = traits.cheek * _gaussian(x, y, 45, traits.nose_y - 10, 22, 22)
    mouth = 5 * _gaussian(x, y, 0, traits.mouth_y - 3, 28, 16)
    lower_lip = 2.5 * _gaussian(x, y, 0, lower_lip_y, 18, 0.6 * traits.lips)
    philtrum = 0.9 * _gaussian(x, y, 0, traits.mouth_y - 13, 3.5, 6)
    chin = traits.chin * _gaussian(x, y, 0, traits.mouth_y + 35, 22, 13)
    upper_face = head + brow_ridges - eye_sockets + eyeballs + nose + nose_tip + nose_wings
    return upper_face + cheeks + mouth + lower_lip - philtrum + chin


def _compute_shading(traits: FaceTraits, depth: np.ndarray) -> np.ndarray:
    """Return the ambient plus Lambertian illumination of `depth`."""
    slope_y, slope_x = np.gradient(depth)
    normal_length = np.sqrt(1 + slope_x**2 + slope_y**2)
    diffuse = (1 + traits.light_x * slope_x + traits.light_y * slope_y) / normal_length
    return 0.22 + 0.78 * diffuse.clip(0)


def _compute_skin_albedo(
    traits: FaceTraits, x: np.ndarray, y: np.ndarray, region: Region, rng: np.random.Generator
) -> np.ndarray:
    """Return the albedo of textured skin, with beard, nostrils, eye shadows and brows."""
    fine_noise = _sample_noise(rng, 170, region)
    medium_noise = _sample_noise(rng, 40, region)
    coarse_noise = _sample_noise(rng, 8, region)
    albedo = 1 + 0.025 * fine_noise + 0.02 * medium_noise + 0.03 * coarse_noise

    beard_mask = _sigmoid((y - traits.nose_y - 6 + 0.004 * x**2) / 7)
    nostrils = _gaussian(x, y, 0.52 * traits.nose_width, traits.nose_y, 4.2, 2.2)
    eye_shadows = _gaussian(x, y, traits.eye_x - 5, traits.eye_y, 22, 13)
    albedo *= 1 - max(traits.beard, 0) * beard_mask * (1 + 0.35 * fine_noise)
    albedo *= 1 - 0.8 * nostrils
    albedo *= 1 - 0.3 * eye_shadows

    brow_position = (x - traits.eye_x - 3) / traits.brow_length  # from −1 to 1 along the brow
    brow_y = _compute_brow_y(traits, brow_position)
    half_thickness = traits.brow_width * (1 - 0.3 * brow_position.clip(-1, 1))
    vertical_mask = _sigmoid((half_thickness - np.abs(y - brow_y)) / 1.8)
    brow_mask = vertical_mask * _sigmoid((1 - np.abs(brow_position)) * 6)
    albedo *= 1 - (traits.brow_dark * brow_mask * (1 + 0.15 * fine_noise)).clip(0, 0.92)
    return albedo


def _compute_brow_y(traits: FaceTraits, position: Any) -> Any:
    """Return the y of a brow's centre line. `position` is −1 at its inner end, 1 at its outer."""
    arched_y = traits.eye_y - traits.brow_gap + traits.brow_arch * (position - 0.15) ** 2
    return arched_y - traits.brow_slant * position


def _add_mouth(albedo: np.ndarray, traits: FaceTraits, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return `albedo` with the lips and the line between them."""
    position = (x / traits.mouth_width).clip(0, 1.3)  # 1 at the corners
    offset_y = y - traits.mouth_y + traits.smile * position**2  # below the line between the lips
    taper = 1 - position**2
    upper_thickness = traits.lips * 0.75 * taper - 1.6 * _line_profile(x, 5)
    lower_thickness = traits.lips * 1.15 * taper
    upper_mask = _sigmoid((offset_y + upper_thickness) / 1.2)
    lip_mask = upper_mask * _sigmoid((lower_thickness - offset_y) / 1.6)
    lip_darkness = traits.lip_dark * lip_mask * (1 + 0.35 * _sigmoid(-offset_y))
    line_darkness = 0.75 * _line_profile(offset_y, 1.7) * _sigmoid((1.03 - position) * 14)
    return albedo * (1 - lip_darkness) * (1 - line_darkness)


def _add_eyes(
    albedo: np.ndarray, traits: FaceTraits, x: np.ndarray, y: np.ndarray, image_x: np.ndarray
) -> np.ndarray:
    """Return `albedo` with the eyes. `image_x` is signed, for the asymmetric highlights."""
    position = ((x - traits.eye_x) / traits.eye_width).clip(-1.6, 1.6)  # ±1 at the corners
    offset_y = y - traits.eye_y + traits.eye_tilt * position
    taper = 1 - position**2
    lid_distance = offset_y + traits.eye_open * taper  # below the upper lid
    lower_lid_mask = _sigmoid((0.7 * traits.eye_open * taper - offset_y) / 0.7)
    opening_mask = _sigmoid(lid_distance / 0.7) * lower_lid_mask

    pupil_distance = np.hypot(x - traits.eye_x, y - traits.eye_y + 1)
    iris_mask = _sigmoid((7.2 - pupil_distance) / 0.7)
    pupil_mask = _sigmoid((3 - pupil_distance) / 0.6)
    lid_shading = 0.45 + 0.55 * _sigmoid((lid_distance - 2) / 2)
    eye_albedo = 0.95 + (traits.iris - 0.95) * iris_mask
    eye_albedo *= (1 - 0.9 * pupil_mask) * lid_shading
    for sign in (-1, 1):
        highlight_x = traits.turn + sign * traits.eye_x - 2
        eye_albedo += 0.9 * _gaussian(image_x, y, highlight_x, traits.eye_y - 3, 1.2, 1.2)

    horizontal_mask = _sigmoid((1.08 - np.abs(position)) * 8)
    crease_darkness = 0.3 * _line_profile(lid_distance + 5, 1.8) * horizontal_mask
    lash_darkness = traits.lashes * _line_profile(lid_distance, 2.2) * horizontal_mask
    skin_albedo = albedo * (1 - crease_darkness)
    return (skin_albedo + opening_mask * (eye_albedo - skin_albedo)) * (1 - lash_darkness)


def _compute_landmarks(traits: FaceTraits, radii: np.ndarray) -> np.ndarray:
    """Return points × (x, y): mirrored pairs starting with the pupils, the midline, the outline."""
    lateral_points = [
        (traits.eye_x, traits.eye_y - 1),
        (0.52 * traits.nose_width, traits.nose_y),
        (traits.nose_width, traits.nose_y - 5),
    ]
    for position in (-1, -0.5, 0, 0.5, 1):
        eye_x = traits.eye_x + position * traits.eye_width
        eye_y = traits.eye_y - traits.eye_tilt * position
        lid_offsets = np.unique(np.array([-1, 0.7]) * traits.eye_open * (1 - position**2))
        lateral_points += [(eye_x, eye_y + offset) for offset in lid_offsets]

        brow_x = traits.eye_x + 3 + position * traits.brow_length
        brow_y = _compute_brow_y(traits, position)
        half_thickness = traits.brow_width * (1 - 0.3 * position)
        lateral_points += [(brow_x, brow_y - half_thickness), (brow_x, brow_y + half_thickness)]
    for position in (0.5, 1):
        mouth_x = position * traits.mouth_width
        mouth_y = traits.mouth_y - traits.smile * position**2
        lip_offsets = np.unique(np.array([-0.75, 0, 1.15]) * traits.lips * (1 - position**2))
        lateral_points += [(mouth_x, mouth_y + offset) for offset in lip_offsets]
    midline_y = [
        traits.eye_y,
        traits.nose_y - 8,
        traits.nose_y,
        traits.mouth_y - 0.75 * traits.lips + 1.6,
        traits.mouth_y,
        traits.mouth_y + 1.15 * traits.lips,
    ]
    points = [(traits.turn + sign * x, y) for x, y in lateral_points for sign in (-1, 1)]
    points += [(traits.turn, y) for y in midline_y]
    outline_points = radii[:, None] * contour.UNIT_VECTORS
    return np.vstack([points, outline_points[::15]]) + contour.STANDARD_CENTRE_PX


def _gaussian(
    x: np.ndarray, y: np.ndarray, centre_x: float, centre_y: float, width: float, height: float
) -> np.ndarray:
    """Return a Gaussian with peak 1, which falls to 1/e at `width` and `height` from its centre."""
    horizontal = np.exp(-(((x - centre_x) / width) ** 2).clip(0, 30))
    vertical = np.exp(-(((y - centre_y) / height) ** 2).clip(0, 30))
    return horizontal * vertical


def _sigmoid(values: np.ndarray) -> np.ndarray:
    """Return (1 + tanh(values)) / 2 for a two-dimensional array."""
    result = (values > 0).astype(np.float32)
    # Most rows are far from any one feature, so tanh is ±1 in them and need not be computed.
    is_unsaturated_row = np.abs(values).min(axis=1) < 10
    result[is_unsaturated_row] = 0.5 + 0.5 * np.tanh(values[is_unsaturated_row])
    return result


def _line_profile(offset: np.ndarray, width: float) -> np.ndarray:
    """Return a squared Lorentzian, which is 1 at `offset` 0."""
    return 1 / (1 + (offset / width) ** 2) ** 2


def _sample_noise(rng: np.random.Generator, grid_size: int, region: Region) -> np.ndarray:
    """Return `region` of a square grid of Gaussian noise that is upsampled to IMAGE_SHAPE."""
    noise = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.resize(noise, IMAGE_SHAPE, interpolation=cv2.INTER_CUBIC)[region]
