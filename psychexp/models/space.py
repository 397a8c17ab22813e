"""The stimulus space: centred PCA codes, by default of unit length, and their Gram matrix."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from psychexp.errors import UserError
from psychexp.files.cache import hash_inputs, load_or_compute

_RANK_TOLERANCE = 1e-10  # relative to the largest eigenvalue
_MIN_LENGTH = 1e-12  # keeps a divisor above 0

RowSelection = np.ndarray | slice
ALL_ROWS = slice(None)
_FEATURES_PER_CHUNK = 4096
_LARGE_STIMULUS_COUNT = 500  # above this, constant features are dropped to save time


@dataclass(frozen=True)
class StimulusSpace:
    """The stimuli of one representation, in principal components (Graf et al., 2006, §3).

    Attributes:
        codes: Stimuli × components, in order of decreasing variance.
        gram: Stimuli × stimuli, the inner products of the codes.
        groups: Each stimulus's group. The stimuli of a group are always in the same fold.
        lengths: Each stimulus's normalisation factor: its PCA scores are its code times this.
        variants: Alternative spaces of the representation, which the model comparison also fits.
        basis: The stimuli that span the space. The others are projected into it.
    """

    codes: np.ndarray
    gram: np.ndarray
    groups: np.ndarray
    lengths: np.ndarray
    variants: tuple["StimulusSpace", ...] = ()
    basis: RowSelection = field(default_factory=lambda: ALL_ROWS)

    @cached_property
    def digest(self) -> str:
        """A hash of the space and its variants, for cache keys."""
        variant_digests = [variant.digest for variant in self.variants]
        return hash_inputs(self.codes, self.groups, self.lengths, self.basis, variant_digests)

    def compute_stimulus_weights(self, directions: np.ndarray) -> np.ndarray:
        """Express `directions` (count × components) as weights on the centred stimuli.

        Returns count × stimuli. A stimulus outside the basis has a weight of 0.
        """
        scores = np.zeros_like(self.codes)
        scores[self.basis] = (self.codes * self.lengths[:, None])[self.basis]
        return directions / (scores**2).sum(axis=0) @ scores.T

    def recover_hyperplane(self, distances: np.ndarray) -> np.ndarray:
        """Return the hyperplane from which the stimuli have the signed `distances` (… × stimuli).

        The last axis of the result has the components of the unit normal, and then the offset.
        """
        lengths = self.lengths[self.basis]
        distances = distances[..., self.basis]
        # Unlike the codes, the scores are centred and have orthogonal columns.
        scores = self.codes[self.basis] * lengths[:, None]
        offset = (distances @ lengths / lengths.sum())[..., None]
        normal = ((distances - offset) * lengths) @ scores / (scores**2).sum(axis=0)
        return np.concatenate([normal, offset], axis=-1)

    def reconstruct_images(
        self, codes: np.ndarray, images: np.ndarray, mean_weight: float = 1
    ) -> np.ndarray:
        """Return an image for each row of `codes`, as a weighted sum of the stimuli's `images`.

        `mean_weight` is the weight of the mean image; 0 gives the difference from the mean image.
        """
        weights = self.compute_stimulus_weights(codes)
        # Convert the weights on centred stimuli to weights on the uncentred ones.
        basis_size = len(self.lengths[self.basis])
        weights[:, self.basis] += (mean_weight - weights.sum(axis=1, keepdims=True)) / basis_size
        return np.tensordot(weights.astype(np.float32), images, 1)


def build_pca_space(
    features: np.ndarray, groups: np.ndarray | None = None, basis: RowSelection = ALL_ROWS
) -> StimulusSpace:
    """Return the full-rank PCA space of `features` (stimuli × …), with codes of unit length.

    The components are fitted to the rows `basis`. Without `groups`, each stimulus is a group.
    """
    features = features.reshape(len(features), -1)
    (scores,) = load_or_compute(
        "spaces", [features, basis], lambda: [_compute_pca_scores(features, basis)]
    )
    # The cache returns C order. Restore the computed order, so that sums round identically.
    scores = np.asfortranarray(scores)
    if groups is None:
        groups = np.arange(len(features))
    return _build_space(scores, groups, basis)


def _compute_centred_gram(features: np.ndarray, basis: RowSelection) -> np.ndarray:
    """Return the inner products of the rows of `features`, centred on the mean of `basis`.

    The columns are read in chunks, so that a large image set is never converted to floats whole.
    """
    gram = np.zeros((len(features), len(features)))
    for start in range(0, features.shape[1], _FEATURES_PER_CHUNK):
        chunk = features[:, start : start + _FEATURES_PER_CHUNK]
        if len(features) > _LARGE_STIMULUS_COUNT:
            # The constant background is half of each image, and contributes nothing.
            is_varying = chunk.min(axis=0) != chunk.max(axis=0)
            chunk = chunk.compress(is_varying, axis=1)
        chunk = chunk.astype(float)
        chunk -= chunk[basis].mean(axis=0)
        gram += chunk @ chunk.T
    return gram


def _compute_pca_scores(features: np.ndarray, basis: RowSelection) -> np.ndarray:
    """Return stimuli × components of PCA scores, from the eigenvectors of the Gram matrix."""
    gram = _compute_centred_gram(features, basis)
    eigenvalues, eigenvectors = np.linalg.eigh(gram[basis][:, basis])
    if eigenvalues[-1] <= 0:
        raise UserError("All the stimuli are identical, so there is no space to fit models in.")
    components = np.flatnonzero(eigenvalues > _RANK_TOLERANCE * eigenvalues[-1])[::-1]
    scores = eigenvectors[:, components] * np.sqrt(eigenvalues[components])
    # LAPACK's signs vary between builds, so make each component's most extreme score positive.
    extreme_rows = np.abs(scores).argmax(axis=0)
    scores *= np.sign(scores[extreme_rows, np.arange(len(components))])
    if len(scores) < len(gram):
        # Project all the stimuli onto the components of the basis.
        scores = gram[:, basis] @ scores / eigenvalues[components]
    return scores


def whiten_space(
    space: StimulusSpace, component_count: int, unit_length: bool = False
) -> StimulusSpace:
    """Return the space of the first `component_count` components, each scaled to unit variance.

    The components keep their order, which a new PCA would lose.

    With `unit_length`, each code is then scaled to length 1.
    """
    scores = space.codes[:, :component_count] * space.lengths[:, None]
    whitened_scores = scores / scores[space.basis].std(axis=0)
    return _build_space(whitened_scores, space.groups, space.basis, unit_length)


def get_space_variants(space: StimulusSpace) -> list[StimulusSpace]:
    """Return the variants of `space`.

    The default variant omits the normalisation to unit length, which is only a convention.
    """
    if space.variants:
        return list(space.variants)
    scores = space.codes * space.lengths[:, None]
    return [_build_space(scores, space.groups, space.basis, unit_length=False)]


def _build_space(
    scores: np.ndarray, groups: np.ndarray, basis: RowSelection, unit_length: bool = True
) -> StimulusSpace:
    """Return the space of the normalised `scores` (stimuli × components).

    Without `unit_length`, all rows are divided by one factor, to a mean squared length of 1.
    """
    lengths = np.maximum(np.linalg.norm(scores, axis=1), _MIN_LENGTH)
    if not unit_length:
        lengths[:] = np.sqrt(np.mean(lengths[basis] ** 2))
    codes = np.ascontiguousarray(scores / lengths[:, None])
    return StimulusSpace(codes, codes @ codes.T, groups, lengths, basis=basis)
