"""Render segments to the indexed bitmaps that the player draws. None carries a name."""

import threading
import zlib
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from psychexp.experiment.stimulus_images import StimulusImages, create_renderer
from psychexp.experiment.web.messages import Json
from psychexp.files.text import compute_sha256
from psychexp.protocol.layout import SizePx, compute_bounding_box
from psychexp.protocol.segment_base import RenderContext, Segment
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import split_display
from psychexp.protocol.trial import Trial
from psychexp.seeds import derive_seed
from psychexp.stimuli.sets import StimulusSet

CACHE_BYTES = 150_000_000
MAX_PRELOADED_PIXELS = 60_000_000  # further bitmaps are sent with their trials
_CODE_TABLE_LENGTH = 4096
_ENTRY_OVERHEAD_BYTES = 4000
_RENDERED_RECIPE_COUNT = 20_000
_TIMING_FIELDS = {"duration_ms", "plateau_ms", "rise_ms", "fall_ms", "jitter_ms"}


class Recipe(NamedTuple):
    """All that the pixels of a segment depend on."""

    segment: Segment
    stimulus: str  # the trial's target, or "" if the pixels do not depend on it
    image_px: SizePx


class EncodedBitmap(NamedTuple):
    id: str  # a digest of the pixels
    width: int
    height: int
    channel_count: int
    levels: str  # uint8, compressed by zlib, in Base64
    contrasts: str  # the Weber contrast of each level as little-endian float32, in Base64


def make_recipe(trial: Trial, segment: Segment, image_px: SizePx) -> Recipe:
    """Return the recipe of `segment`, which is equal for segments that differ only in timing."""
    stimulus = split_display(trial.stimulus)[0] if segment.depends_on_target else ""
    return Recipe(_remove_timing(segment), stimulus, image_px)


@lru_cache(maxsize=4096)
def _remove_timing(segment: Segment) -> Segment:
    return segment.replace_fields(**{name: 0 for name, _ in segment if name in _TIMING_FIELDS})


def list_preload_recipes(
    trials: Iterable[Trial], protocol: ProtocolSettings, image_px: SizePx
) -> list[Recipe]:
    """Return the recipes of `trials` that are known in advance, in an order that hides theirs.

    These exclude pixels that need a seed, and targets that an adaptive schedule may replace.
    """
    phases = protocol.phase_protocols
    recipes: dict[Recipe, None] = {}
    for trial in trials:
        schedule = phases[protocol.get_phase_name(trial.conditions)].schedule
        is_provisional = schedule.is_adaptive and trial.phase == "test"
        for segment in (*trial.block_start_segments, *trial.segments):
            if is_provisional and segment.depends_on_target:
                continue
            if not _has_random_pixels(_remove_timing(segment)):
                recipes[make_recipe(trial, segment, image_px)] = None
    selected_recipes = []
    pixel_count = 0
    for recipe in recipes:
        pixel_count += _count_pixels(recipe.segment, image_px)
        if pixel_count > MAX_PRELOADED_PIXELS:
            break
        selected_recipes.append(recipe)
    return sorted(
        selected_recipes, key=lambda entry: derive_seed(entry.stimulus, entry.segment.image_names)
    )


@lru_cache(maxsize=4096)
def _count_pixels(segment: Segment, image_px: SizePx) -> int:
    box = compute_bounding_box(segment.compute_boxes(image_px))
    return box.width * box.height


@lru_cache(maxsize=4096)
def _has_random_pixels(segment: Segment) -> bool:
    """Return whether `segment`, which has no jitter, samples a parameter on each trial."""
    return segment.has_noise or segment.sample_random_parameters(0) != segment


class BitmapStore:
    """Renders a study's bitmaps, and caches them for all participants.

    Attributes:
        code_table: The display code at evenly spaced Weber contrasts, from black to white.
    """

    def __init__(self, protocol: ProtocolSettings, stimuli: StimulusSet) -> None:
        """Raise `UserError` if an image is damaged, or an sRGB display cannot give a contrast."""
        self._images = StimulusImages(stimuli)
        self._gain = protocol.appearance.contrast
        renderer = create_renderer(stimuli, protocol.appearance)
        renderer.require_uncalibrated_range(self._images.get_required_contrasts(protocol, renderer))
        self._renderer = renderer
        contrasts = np.linspace(-1, 1 / renderer.mean_cd_m2 - 1, _CODE_TABLE_LENGTH)
        self.code_table: Json = {
            "background_code": int(renderer.background[0, 0]),
            "max_contrast": contrasts[-1],
            "codes": renderer.compute_codes(contrasts).round(4).tolist(),
        }
        self._default_stimulus = next(iter(self._images.by_name))  # gives a bitmap's shape
        self._cache = LRUCache[Recipe, EncodedBitmap | None](CACHE_BYTES, _measure_cache_entry)
        self._rendered_hashes = LRUCache[int, None](_RENDERED_RECIPE_COUNT)
        self._lock = threading.Lock()

    def get_bitmap(self, recipe: Recipe) -> EncodedBitmap | None:
        """Return the bitmap of `recipe`, or None for the background.

        A bitmap is cached on its second use, so that single-use ones, such as masks, evict nothing.
        """
        with self._lock, suppress(KeyError):
            return self._cache[recipe]
        bitmap = self._render_bitmap(recipe)
        recipe_hash = hash(recipe)
        with self._lock:
            if recipe_hash in self._rendered_hashes and _measure_cache_entry(bitmap) <= CACHE_BYTES:
                self._cache[recipe] = bitmap
            self._rendered_hashes[recipe_hash] = None
        return bitmap

    def _render_bitmap(self, recipe: Recipe) -> EncodedBitmap | None:
        renderer = self._renderer
        get_image = partial(self._images.resize_image, recipe.image_px)
        stimulus = recipe.stimulus or self._default_stimulus
        context = RenderContext(stimulus, get_image, renderer.background_level, renderer.contrasts)
        bitmap = recipe.segment.render_bitmap(context)
        if bitmap is None:
            return None
        height, width, channel_count = np.atleast_3d(bitmap.levels).shape
        compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # twice as fast on noise
        levels = compressor.compress(bitmap.levels.tobytes()) + compressor.flush()
        contrasts = (self._gain * bitmap.contrasts).astype("<f4").tobytes()
        digest = compute_sha256(b"%d %d %b%b" % (width, height, contrasts, levels))
        return EncodedBitmap(
            digest[:20],
            width,
            height,
            channel_count,
            b64encode(levels).decode(),
            b64encode(contrasts).decode(),
        )


def _measure_cache_entry(bitmap: EncodedBitmap | None) -> int:
    return _ENTRY_OVERHEAD_BYTES + (len(bitmap.levels) if bitmap else 0)
