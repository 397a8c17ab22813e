"""Build the trial to present from an entry of a session's plan."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from psychexp.protocol.factors import Cell
from psychexp.protocol.planning.image_resolver import ImageResolver, get_stimulus_labels
from psychexp.protocol.planning.table_phase import get_go_label
from psychexp.protocol.segment_base import Segment
from psychexp.protocol.segments import get_target
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.tasks import (
    FAMILIARITY,
    IMAGE_SEPARATOR,
    PHASE_NAME,
    STIMULUS_CATEGORY,
    split_display,
)
from psychexp.protocol.trial import PlannedTrial, SessionPlan, Trial
from psychexp.protocol.trial_noise import NoiseSource, TrialNoise
from psychexp.seeds import derive_seed, make_lazy_rng
from psychexp.stimuli.sets import StimulusSet

Segments = tuple[Segment, ...]


class TrialFactory:
    """Builds the trials of one phase's plan. `old_names` are the stimuli that it reuses."""

    def __init__(
        self,
        protocol: ProtocolSettings,
        plan: SessionPlan,
        stimuli: StimulusSet,
        seed: int,
        old_names: Iterable[str] = (),
    ) -> None:
        self._protocol = protocol
        self._plan = plan
        self._stimuli = stimuli
        self._seed = seed
        self._old_names = set(old_names)
        self._has_category_options = protocol.has_category_options
        self._trial_segments = protocol.trial_segments
        segments = (*protocol.block_segments, *self._trial_segments)
        self._has_image_references = any(segment.image_names for segment in segments)
        noise = protocol.envelope.noise
        self._noise_source = NoiseSource.from_stimuli(noise, stimuli) if noise else None
        # A cell and a row of the table → their block segments and trial segments
        self._segment_cache: dict[tuple[Cell, int | None], tuple[Segments, Segments]] = {}

    def create_trial(self, index: int, stimulus: str | None = None) -> Trial:
        """Return the plan's trial at `index`, with `stimulus` as its target if specified."""
        planned = self._plan.trials[index]
        if stimulus is not None:
            planned = planned._replace(stimulus=stimulus, label=self._labels[stimulus])
        conditions = self._get_conditions(planned)
        cache_key = (planned.cell, planned.row_index)
        if cache_key not in self._segment_cache:
            configure = self._protocol.configure_segments
            self._segment_cache[cache_key] = (
                configure(self._protocol.block_segments, conditions, planned.row_index),
                configure(self._trial_segments, conditions, planned.row_index),
            )
        block_segments, segments = self._segment_cache[cache_key]
        display = planned.stimulus
        if self._has_image_references:
            target = split_display(planned.stimulus)[0]
            block_segments = tuple(self._resolve_images(block_segments, target, index, "opening"))
            segments = tuple(self._resolve_images(segments, target, index))
            images = get_target(segments).image_names
            display = IMAGE_SEPARATOR.join(images) or display
        if self._noise_source:
            noise_seed = derive_seed(self._seed, index, "noise")
            noise = TrialNoise(self._noise_source, noise_seed, self._protocol.envelope.image_count)
            segments = tuple(
                segment.replace_fields(trial_noise=noise) if segment.is_target else segment
                for segment in segments
            )
        label = self._get_label(planned, conditions)
        return Trial(
            planned.phase, planned.block, display, label, segments, conditions, block_segments
        )

    def _get_conditions(self, planned: PlannedTrial) -> dict[str, str]:
        protocol = self._protocol
        conditions = {PHASE_NAME: planned.phase_name} if planned.phase_name else {}
        if protocol.response.kind == "go-no-go":
            name = self._resolver.match_name(planned.stimulus)
            conditions[STIMULUS_CATEGORY] = self._labels.get(name, "")
        if protocol.trials.reuse:
            conditions[FAMILIARITY] = "old" if planned.stimulus in self._old_names else "new"
        if protocol.trials.table and planned.row_index is not None:
            conditions |= protocol.trials.table.get_conditions(planned.row_index)
        return conditions | protocol.get_cell_conditions(planned.cell)

    def _get_label(self, planned: PlannedTrial, conditions: Mapping[str, str]) -> str:
        """Return the correct response. Without a table, the plan has the image's category."""
        response = self._protocol.response
        if self._has_category_options or planned.row_index is not None:
            return planned.label
        if response.kind == "rating":
            return ""
        if response.kind == "choice":
            return self._resolver.match_name(planned.stimulus) if response.answer else ""
        if response.answer:
            return conditions[response.answer.strip("{}")]
        return get_go_label(self._protocol, planned.label) if response.kind == "go-no-go" else ""

    @cached_property
    def _labels(self) -> dict[str, str]:
        """The true labels for this subject's group."""
        conditions = self._protocol.get_cell_conditions(self._plan.trials[0].cell)
        return get_stimulus_labels(
            self._protocol, self._stimuli, self._protocol.get_label_column(conditions)
        )

    @cached_property
    def _resolver(self) -> ImageResolver:
        return ImageResolver(self._protocol, self._stimuli)

    def _resolve_images(
        self, segments: Iterable[Segment], target: str, *seed_parts: object
    ) -> Iterator[Segment]:
        """Yield `segments`, with each image reference replaced by a random candidate.

        Unless a table gives them, the images of a choice get random positions.
        """
        is_shuffled = self._protocol.response.kind == "choice" and not self._protocol.trials.table
        for segment_index, segment in enumerate(segments):
            if not segment.image_names:
                yield segment
                continue
            get_rng = make_lazy_rng(self._seed, *seed_parts, segment_index, "image")
            names = self._resolver.sample_images(segment.image_names, target, get_rng)
            if is_shuffled and segment.is_target:
                names = [names[index] for index in get_rng().permutation(len(names))]
            yield segment.replace_images(names)
