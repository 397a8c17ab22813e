"""The leading principal components of the pixels, scaled to equal variance."""

from dataclasses import replace

from psychexp.models.space import StimulusSpace, whiten_space
from psychexp.representations.images import Images

MAX_COMPONENT_COUNT = 40
MAX_IMAGE_SIZE_PX = 64  # at higher resolutions, the later components are mostly skin texture


def compute_whitened_space(images: Images, seed: int) -> StimulusSpace:
    """Return the whitened space, with other common ways of whitening as its variants.

    The model comparison includes the variants, because a prototype rule on components that no
    candidate has is easily mistaken for a boundary rule.
    """
    size_px = min(MAX_IMAGE_SIZE_PX, max(images.pixels.shape[1:]))
    downsampled_space = images.encode_features(images.resize_pixels(size_px))
    # Whitening all components would make the images equidistant, so at most half are used.
    component_count = min(MAX_COMPONENT_COUNT, (downsampled_space.codes.shape[1] + 1) // 2)
    variants = [
        whiten_space(images.pixel_space, component_count),
        whiten_space(images.pixel_space, component_count, unit_length=True),
    ]
    for reduced_count in (component_count // 2, component_count // 4):
        if reduced_count > 1:
            variants.append(whiten_space(downsampled_space, reduced_count))
    return replace(whiten_space(downsampled_space, component_count), variants=tuple(variants))
