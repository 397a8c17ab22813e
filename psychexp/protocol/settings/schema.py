"""`protocol.toml` as a whole. The built-in protocols in `protocols/` explain every setting."""

import math
from collections.abc import Iterable, Mapping
from typing import Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from psychexp.errors import UserError
from psychexp.files.settings import Settings, define_optional_field
from psychexp.files.text import check_name
from psychexp.protocol.columns import escape_condition_name
from psychexp.protocol.factors import (
    POLARITY_SIGNS,
    Cell,
    Factor,
    enumerate_cells,
    get_factor_parameters,
    resolve_level_name,
)
from psychexp.protocol.schedules import ConfigurableSchedule
from psychexp.protocol.schedules.fixed import FixedScheduleSettings
from psychexp.protocol.segment_base import MIN_DURATION_S, Segment
from psychexp.protocol.segments import (
    BlockSegmentEntry,
    TargetPlaceholder,
    TrialSegmentEntry,
)
from psychexp.protocol.settings.effects import SimulatedEffects, resolve_effect_levels
from psychexp.protocol.settings.forms import MAX_QUESTIONS, ConsentSettings, Question
from psychexp.protocol.settings.responses import CategoryResponse, RatingScale, ResponseSettings
from psychexp.protocol.settings.sections import (
    MAX_TRIALS,
    AppearanceSettings,
    EnvelopeSettings,
    KeySettings,
    TrialSettings,
)
from psychexp.protocol.settings.sequence_checks import validate_sequence
from psychexp.protocol.settings.texts import (
    CONFIDENCE_PLACEHOLDERS,
    TextSettings,
    find_placeholders,
    has_confidence_placeholder,
)
from psychexp.protocol.tasks import (
    FAMILIARITY,
    GO_NO_GO_TASK,
    MAX_CATEGORIES,
    PHASE_NAME,
    STIMULUS_CATEGORY,
    Task,
)
from psychexp.rendering.transforms import ImageTransform

MAX_CELLS = 512
MAX_SEGMENTS = 100
MAX_PHASES = 50


class ProtocolSettings(Settings):
    """The contents of `protocol.toml`, which each session's header also stores.

    `protocol.loading` builds it from the file. With phases, the settings of trials and responses
    are those of each of `phase_protocols`.
    """

    name: str
    seed: int = Field(ge=0)
    categories: tuple[str, ...]
    participant_fields: tuple[str, ...] = ()
    keys: KeySettings = Field(default_factory=KeySettings)
    trials: TrialSettings = Field(default_factory=TrialSettings)
    schedule: ConfigurableSchedule = Field(default_factory=FixedScheduleSettings)
    envelope: EnvelopeSettings = Field(default_factory=EnvelopeSettings)
    segments: tuple[TrialSegmentEntry, ...] = Field(default=(), max_length=MAX_SEGMENTS)
    block_segments: tuple[BlockSegmentEntry, ...] = Field(default=(), max_length=MAX_SEGMENTS)
    factors: tuple[Factor, ...] = ()
    simulated: SimulatedEffects = Field(default_factory=dict)
    appearance: AppearanceSettings = Field(default_factory=AppearanceSettings)
    text: TextSettings
    response: ResponseSettings = define_optional_field(CategoryResponse())
    confidence: RatingScale | None = define_optional_field(None)  # replaces `keys.confidence`
    # Each is a complete protocol, with the phase's name as its `name`.
    phases: tuple["ProtocolSettings", ...] = define_optional_field(())
    counterbalanced_phases: tuple[str, ...] = define_optional_field(())  # whose order varies
    consent: ConsentSettings | None = define_optional_field(None)
    questions: tuple[Question, ...] = define_optional_field((), max_length=MAX_QUESTIONS)

    @field_validator("categories")
    @classmethod
    def _validate_categories(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not 2 <= len(names) <= MAX_CATEGORIES:
            raise ValueError(f"a study has 2 to {MAX_CATEGORIES} categories; got {len(names)}")
        try:
            distinct_names = {check_name(name, "the category").casefold() for name in names}
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None
        if len(distinct_names) < len(names):
            raise ValueError(f"the categories need different names; got {list(names)}")
        return names

    @field_validator("segments", "block_segments")
    @classmethod
    def _validate_segments(
        cls, entries: tuple[TrialSegmentEntry, ...]
    ) -> tuple[TrialSegmentEntry, ...]:
        """Allow at most one target, and no segment shorter than `MIN_DURATION_S`."""
        if sum(isinstance(entry, TargetPlaceholder) for entry in entries) > 1:
            raise ValueError('a trial has one face, so keep one segment of kind "face"')
        for entry in entries:
            if isinstance(entry, Segment) and entry.duration_s < MIN_DURATION_S:
                raise ValueError(
                    f"the {entry.kind} must last at least 4 ms (the times are in milliseconds);"
                    f" got duration_ms = {1000 * entry.duration_s:g}"
                )
        return entries

    @field_validator("factors")
    @classmethod
    def _resolve_factors(
        cls, factors: tuple[Factor, ...], info: ValidationInfo
    ) -> tuple[Factor, ...]:
        """Check that `factors` can be crossed, and resolve the names of their levels."""
        for setting in ("name", "sets", "column"):
            values = [getattr(factor, setting) for factor in factors]
            duplicates = [value for value in values if value and values.count(value) > 1]
            if duplicates:
                raise ValueError(f"two factors have {setting} = {duplicates[0]!r}")
        cell_count = math.prod(len(factor.levels) for factor in factors)
        if cell_count > MAX_CELLS:
            raise ValueError(f"they cross to {cell_count} cells, and the limit is {MAX_CELLS}")
        categories = info.data.get("categories", ("first", "second"))
        return tuple(factor.resolve_level_names(categories) for factor in factors)

    @field_validator("simulated")
    @classmethod
    def _resolve_effects(cls, effects: SimulatedEffects, info: ValidationInfo) -> SimulatedEffects:
        if "factors" not in info.data or "categories" not in info.data:
            return effects  # one of them is invalid, and its error is reported
        return resolve_effect_levels(effects, info.data["factors"], info.data["categories"])

    @model_validator(mode="after")
    def _validate_design(self) -> Self:
        """Check the constraints between the segments, the factors and the schedule."""
        if self.phases:
            return self
        validate_sequence(self.block_segments, self.trial_segments, self.envelope, self.factors)
        for name in self.condition_names:
            if self.condition_names.count(name) > 1:
                raise ValueError(
                    f"the schedule, the response, a factor or the table's columns name a condition"
                    f" {name!r} twice. Rename one"
                )
        if self.test_trial_count > MAX_TRIALS:
            raise ValueError(
                f"a session is limited to {MAX_TRIALS} trials; got {self.test_trial_count}"
            )
        return self

    @model_validator(mode="after")
    def _validate_texts(self) -> Self:
        """Require that no text is lost with the lines on confidence."""
        if self.confidence_level_count == 1:
            for name, template in self.text:
                if isinstance(template, str):
                    _validate_confidence_lines(name, template)
        return self

    @property
    def phase_protocols(self) -> dict[str, "ProtocolSettings"]:
        """The protocol of each phase by its name. Without phases, it is this one, under ""."""
        return {phase.name: phase for phase in self.phases} or {"": self}

    @property
    def all_factors(self) -> list[Factor]:
        """The factors of all phases, once each."""
        phases = self.phase_protocols.values()
        return list({factor.name: factor for phase in phases for factor in phase.factors}.values())

    @property
    def task(self) -> Task:
        """The meaning of the responses. With phases, use that of each of `phase_protocols`."""
        response = self.response
        if response.kind == "rating":
            return Task(kind="rating", scale=(response.minimum, response.maximum))
        if response.kind == "choice":
            return Task(kind="choice")
        if response.kind == "go-no-go":
            return GO_NO_GO_TASK
        is_classification = self.has_category_options and self.envelope.image_count == 1
        return Task(
            options=response.options or self.categories, is_classification=is_classification
        )

    @property
    def has_category_options(self) -> bool:
        """Whether the options are categories, so that a stimulus's label is the correct answer."""
        response = self.response
        if response.kind != "category" or (response.answer and not self.trials.table):
            return False
        return set(response.options) <= set(self.categories) and not self.has_fixed_display

    @property
    def has_fixed_display(self) -> bool:
        """Whether every trial shows the same base images, so that only their noise varies."""
        images = self.envelope.images
        is_sampled = not images or "{face}" in images
        return self.envelope.noise is not None and not (is_sampled or self.trials.table)

    @property
    def has_noise(self) -> bool:
        """Whether the target of any phase carries noise."""
        return any(phase.envelope.noise for phase in self.phase_protocols.values())

    @property
    def has_two_category_keys(self) -> bool:
        """Whether the response is one of two options, each with a key."""
        is_keyed = self.response.kind == "category" and self.response.device == "keys"
        return is_keyed and len(self.task.options) == 2

    @property
    def sampled_categories(self) -> tuple[str, ...]:
        """The categories whose images a plan without a table draws."""
        return self.task.options if self.has_category_options else self.categories

    @property
    def category_weights(self) -> dict[str, int]:
        """The relative number of images of each of `sampled_categories`."""
        frequencies = self.trials.frequencies.items()
        weights = {resolve_level_name(name, self.categories): count for name, count in frequencies}
        return dict.fromkeys(self.sampled_categories, 1) | weights

    @property
    def go_categories(self) -> tuple[str, ...]:
        """The categories that call for a response under go/no-go, and otherwise none."""
        if self.response.kind != "go-no-go":
            return ()
        names = self.response.go or self.categories[-1:]
        return tuple(resolve_level_name(name, self.categories) for name in names)

    @property
    def confidence_level_count(self) -> int:
        """The number of points on the confidence scale, or 1 if no confidence is asked for."""
        if self.confidence:
            return len(self.confidence.points)
        return max(len(self.keys.confidence), 1)

    @property
    def question_names(self) -> tuple[str, ...]:
        """The participant fields that the subject types, which are private by default."""
        return tuple(question.name for question in self.questions)

    def get_phase_name(self, conditions: Mapping[str, str]) -> str:
        """Return the key in `phase_protocols` of a trial that has `conditions`."""
        return conditions[PHASE_NAME] if self.phases else ""

    def get_phase_protocol(self, conditions: Mapping[str, str]) -> "ProtocolSettings":
        """Return the protocol of a trial that has `conditions`."""
        return self.phase_protocols[self.get_phase_name(conditions)]

    @property
    def is_extended_design(self) -> bool:
        """Whether the design is more than one binary classification by keys."""
        trials = self.trials
        extensions = (
            len(self.categories) > 2,
            self.response != CategoryResponse(),
            self.confidence or self.phases or trials.table or trials.frequencies,
            self.consent or self.questions or self.text.debriefing,
            self.envelope.images or self.envelope.noise,
        )
        return any(extensions)

    @property
    def condition_names(self) -> tuple[str, ...]:
        """The names of each trial's conditions."""
        if self.phases:
            phase_names = (name for phase in self.phases for name in phase.condition_names)
            return (PHASE_NAME, *dict.fromkeys(phase_names))
        table_names = self.trials.table.condition_names if self.trials.table else ()
        names = [*(factor.name for factor in self.factors), *table_names]
        if self.response.kind == "go-no-go" and STIMULUS_CATEGORY not in names:
            names.append(STIMULUS_CATEGORY)
        if self.trials.reuse:
            names.append(FAMILIARITY)
        return (*names, *self.schedule.condition_names)

    def get_cell_conditions(self, cell: Cell) -> dict[str, str]:
        """Return the levels of `cell` by factor name."""
        return {factor.name: level for factor, level in zip(self.factors, cell, strict=False)}

    @property
    def all_conditions(self) -> list[dict[str, str]]:
        """The conditions of every cell of the design."""
        return [self.get_cell_conditions(cell) for cell in enumerate_cells(self.factors)]

    @property
    def test_trial_count(self) -> int:
        """The maximum number of test trials in one session."""
        if self.phases:
            return sum(phase.test_trial_count for phase in self.phases)
        cell_count = math.prod(len(factor.levels) for factor in self.factors if not factor.between)
        if trials_per_cell := self.schedule.trials_per_cell:
            return trials_per_cell * cell_count
        is_crossed = self.trials.table or self.has_fixed_display
        round_size = self.trials.faces * (cell_count if is_crossed else 1)
        return round_size * self.trials.repeats * self.trials.blocks

    @property
    def has_label_factor(self) -> bool:
        """Whether the true labels differ between groups of subjects."""
        return any(factor.sets == "label" for factor in self.factors)

    def get_label_column(self, conditions: Mapping[str, str]) -> str:
        """Return the column of the manifest that has the true labels under `conditions`."""
        return get_factor_parameters(self.factors, conditions).get("label", "label")

    def get_image_transform(self, conditions: Mapping[str, str]) -> ImageTransform:
        """Return the transform of the target under `conditions`."""
        parameters = get_factor_parameters(self.factors, conditions)
        polarity_sign = POLARITY_SIGNS[parameters.get("polarity", "positive")]
        return ImageTransform(
            size=parameters.get("size", 1.0),
            rotation_deg=parameters.get("rotation_deg", 0.0) % 360,
            gain=parameters.get("contrast", 1.0) * polarity_sign,
        )

    @property
    def trial_segments(self) -> tuple[Segment, ...]:
        """The segments of a trial before any factor is applied, ending with the final blank.

        The target replaces its placeholder, or follows all of `segments` if there is none.
        """
        target = self.envelope.target_segment
        segments = [entry if isinstance(entry, Segment) else target for entry in self.segments]
        if not any(segment.is_target for segment in segments):
            segments.append(target)
        return (*segments, self.envelope.final_blank)

    def get_trial_segments(
        self, conditions: Mapping[str, str], row_index: int | None = None
    ) -> tuple[Segment, ...]:
        """Return the segments of a trial under `conditions`, in a row of the table if any."""
        return self.configure_segments(self.trial_segments, conditions, row_index)

    def configure_segments(
        self, segments: Iterable[Segment], conditions: Mapping[str, str], row_index: int | None
    ) -> tuple[Segment, ...]:
        """Return `segments` as they are under `conditions`, in a row of the table if any."""
        return self._apply_factors(self._apply_row(segments, row_index), conditions)

    @property
    def all_segments(self) -> list[Segment]:
        """Every distinct segment that any trial can show, without the final blank."""
        if self.phases:
            return [segment for phase in self.phases for segment in phase.all_segments]
        segments: Iterable[Segment] = (*self.block_segments, *self.trial_segments[:-1])
        if table := self.trials.table:
            rows = list(map(table.get_cells, range(len(table.rows))))
            segments = dict.fromkeys(segment.apply_row(row) for segment in segments for row in rows)
        segments_by_cell = [
            self._apply_factors(segments, conditions) for conditions in self.all_conditions
        ]
        variants_by_segment = zip(*segments_by_cell, strict=True)
        return list(
            dict.fromkeys(variant for variants in variants_by_segment for variant in variants)
        )

    def list_target_variants(self) -> list[tuple[dict[str, str], Segment]]:
        """Return the target under each combination of the conditions that can change its timing."""
        target = self.envelope.target_segment
        rows_by_conditions: dict[tuple[tuple[str, str], ...], int | None] = {(): None}
        if table := self.trials.table:
            columns = [column for path, column in target.from_table if path.endswith("_ms")]
            rows_by_conditions = {
                tuple((escape_condition_name(name), cells[name]) for name in columns): row_index
                for row_index, cells in enumerate(map(table.get_cells, range(len(table.rows))))
            }
        return [
            (conditions | dict(row_conditions), variant)
            for row_conditions, row_index in rows_by_conditions.items()
            for conditions in self.all_conditions
            for variant in self._apply_factors(self._apply_row([target], row_index), conditions)
        ]

    def _apply_row(self, segments: Iterable[Segment], row_index: int | None) -> Iterable[Segment]:
        if self.trials.table is None or row_index is None:
            return segments
        cells = self.trials.table.get_cells(row_index)
        return [segment.apply_row(cells) for segment in segments]

    def _apply_factors(
        self, segments: Iterable[Segment], conditions: Mapping[str, str]
    ) -> tuple[Segment, ...]:
        parameters = get_factor_parameters(self.factors, conditions)
        transform = self.get_image_transform(conditions)
        return tuple(segment.apply_factors(parameters, transform) for segment in segments)


def _validate_confidence_lines(name: str, template: str) -> None:
    """Raise `ValueError` if omitting the confidence lines of `template` would lose other text."""
    for line in filter(has_confidence_placeholder, template.splitlines()):
        is_only_line = line.strip() == template.strip() and name != "confidence_prompt"
        has_other_placeholders = bool(find_placeholders(line) - CONFIDENCE_PLACEHOLDERS)
        if is_only_line or has_other_placeholders:
            raise ValueError(
                f"without confidence keys, text.{name} would lose the line {line!r:.50}."
                " Give the part about confidence a line of its own, or remove it"
            )


def describe_rt_start(protocol: ProtocolSettings) -> str:
    """Return a noun phrase for the segment from whose onset reaction time is measured."""
    for segment in protocol.trial_segments:
        if segment.starts_rt:
            return f"the {segment.display_name} after the image"
    return "the image"
