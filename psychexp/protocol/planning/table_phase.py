"""Match a trial table to the stimulus set, and plan its trials."""

import unicodedata
from collections.abc import Sequence
from itertools import cycle, product
from typing import NamedTuple

import numpy as np

from psychexp.errors import UserError, prefix_user_errors
from psychexp.formatting import format_list
from psychexp.protocol.factors import enumerate_cells
from psychexp.protocol.keyboards import normalize_key_name
from psychexp.protocol.planning.assignment import CounterbalanceAssignment
from psychexp.protocol.planning.counterbalancing import FactorRoles
from psychexp.protocol.planning.image_resolver import ImageResolver
from psychexp.protocol.segment_base import NO_IMAGE
from psychexp.protocol.segments import IMAGE_PLACEHOLDERS
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.settings.table import TrialTable
from psychexp.protocol.tasks import GO, IMAGE_SEPARATOR, MAX_CATEGORIES, NO_GO
from psychexp.protocol.trial import PlannedTrial
from psychexp.protocol.trial_noise import AVERAGE_IMAGE
from psychexp.stimuli.names import make_name_key

_NO_GO_SPELLINGS = ("nogo", "no go", "no_go", "none")


class ResolvedRow(NamedTuple):
    """A row of a trial table, with the names that the stimulus set and the task use."""

    stimulus: str
    label: str
    is_practice: bool


def resolve_table_rows(protocol: ProtocolSettings, resolver: ImageResolver) -> list[ResolvedRow]:
    """Return the rows of the protocol's table, or raise a `UserError` that names a wrong one."""
    table = protocol.trials.table
    assert table
    segments = (*protocol.block_segments, *protocol.trial_segments)
    _require_named_answers(protocol, table)
    rows = []
    for row_index, row in enumerate(table.rows):
        cells = table.get_cells(row_index)
        with prefix_user_errors(f"{table.format_location(row_index)}: "):
            for segment in segments:
                references = segment.apply_row(cells).image_names
                if segment.is_target:
                    images = _resolve_target_images(references, resolver)
                elif segment.from_table:
                    for reference in set(references) - {"", *IMAGE_PLACEHOLDERS}:
                        resolver.resolve_name(reference)
            label = _resolve_answer(protocol, row.answer, images, resolver)
        rows.append(ResolvedRow(IMAGE_SEPARATOR.join(images), label, row.is_practice))
    return rows


def list_fixed_rows(protocol: ProtocolSettings, resolver: ImageResolver) -> list[ResolvedRow]:
    """Return a row for each practice and test trial of a protocol with a fixed display."""
    images = [
        name if name == AVERAGE_IMAGE else resolver.resolve_name(name)
        for name in protocol.envelope.images
    ]
    row = ResolvedRow(IMAGE_SEPARATOR.join(images), "", is_practice=False)
    practice_rows = [row._replace(is_practice=True)] * protocol.trials.practice
    return practice_rows + [row] * protocol.trials.faces


def _require_named_answers(protocol: ProtocolSettings, table: TrialTable) -> None:
    """Raise `UserError` if the answers seem to be in a column that is not read as such."""
    if table.rows[0].answer is not None or protocol.has_category_options:
        return
    options = {option.casefold() for option in protocol.task.options}
    for column in table.condition_columns:
        index = table.columns.index(column)
        if options and {row.cells[index].casefold() for row in table.rows} == options:
            raise UserError(
                f"{table.file} has no column `answer`, but {column!r} has the options. If those are"
                f' the correct answers, add answer = "{{{column}}}" under [response]. Otherwise add'
                " an empty column `answer`."
            )


def _resolve_target_images(references: Sequence[str], resolver: ImageResolver) -> list[str]:
    images = list(map(resolver.resolve_name, references))
    if images[0] == NO_IMAGE:
        raise UserError(f"the first image to be judged cannot be {NO_IMAGE!r}.")
    return images


def _resolve_answer(
    protocol: ProtocolSettings, answer: str | None, images: list[str], resolver: ImageResolver
) -> str:
    """Return the label of a row. Without an answer in the table, the image's category gives it."""
    task = protocol.task
    category = resolver.labels[images[0]] if len(images) == 1 else ""
    if task.kind == "rating":
        if answer:
            raise UserError(f"a rating has no correct answer; got {answer!r}. Rename that column.")
        return ""
    if task.kind == "choice":
        if protocol.envelope.noise and not answer and NO_IMAGE not in images:
            return ""  # the noise distinguishes the copies of an image
        return _resolve_chosen_image(answer or "", images, resolver)
    if task.kind == "go-no-go" and answer is None:
        return get_go_label(protocol, category)
    label = _resolve_option(protocol, answer or "")
    if not task.is_classification or not category:
        return label
    if category not in task.options or label not in ("", category):
        raise UserError(
            f"manifest.csv labels {images[0]} as {category!r}, but the answer is"
            f" {label or 'one of ' + format_list(task.options, MAX_CATEGORIES)}. Make them agree,"
            " or give response.options other names than the categories."
        )
    return category


def get_go_label(protocol: ProtocolSettings, category: str) -> str:
    """Return the correct go/no-go response to an image of `category`, or "" if it has none."""
    if not category:
        return ""
    return GO if category in protocol.go_categories else NO_GO


def _make_answer_key(answer: str) -> object:
    return make_name_key(unicodedata.normalize("NFKC", answer))


def _resolve_option(protocol: ProtocolSettings, answer: str) -> str:
    """Return the option that `answer` names, or whose key it is before counterbalancing."""
    options = protocol.task.options
    response = protocol.response
    if response.kind == "go-no-go":
        aliases = {response.keys[0]: GO} | dict.fromkeys(_NO_GO_SPELLINGS, NO_GO)
    else:
        aliases = dict(zip(protocol.keys.categories, options, strict=False)) | {"": ""}
    options_by_key = {_make_answer_key(option): option for option in options}
    option = options_by_key.get(_make_answer_key(answer), aliases.get(normalize_key_name(answer)))
    if option is None:
        raise UserError(
            f"the answer must be one of {format_list(options, MAX_CATEGORIES)}; got {answer!r}."
        )
    return option


def _resolve_chosen_image(answer: str, images: list[str], resolver: ImageResolver) -> str:
    if len(set(images)) < len(images) or NO_IMAGE in images:
        raise UserError(f"a choice needs a different image at each position; got {images}.")
    if not answer:
        return ""
    image = resolver.match_name(answer)
    if image not in images:
        raise UserError(f"the answer must be one of the images {images}; got {answer!r}.")
    return image


def plan_table_phase(
    protocol: ProtocolSettings,
    rows: Sequence[ResolvedRow],
    assignment: CounterbalanceAssignment,
    rng: np.random.Generator,
) -> list[PlannedTrial]:
    """Return the practice rows, and then rounds that have every test row in every cell."""
    roles = FactorRoles(protocol)
    cells_by_block: dict[tuple[str, ...], list] = {}
    for levels in enumerate_cells(roles.rotating_factors):
        cell = roles.build_cell(assignment.group, (), levels)
        cells_by_block.setdefault(roles.select_levels(cell, roles.blocked_factors), []).append(cell)
    practice_indices = [index for index, row in enumerate(rows) if row.is_practice]
    test_indices = [index for index, row in enumerate(rows) if not row.is_practice]

    practice_cells = cycle(cells_by_block[assignment.block_order[0]])
    rounds = [("practice", 0, list(zip(practice_indices, practice_cells, strict=False)))]
    for block, levels in enumerate(assignment.block_order * protocol.trials.blocks, 1):
        entries = list(product(test_indices, cells_by_block[levels]))
        rounds += [("test", block, entries)] * protocol.trials.repeats

    trials: list[PlannedTrial] = []
    for phase, block, entries in rounds:
        if protocol.trials.shuffle:
            entries = [entries[index] for index in rng.permutation(len(entries))]
            if trials and entries[0][0] == trials[-1].row_index:
                entries.reverse()  # avoids the same row on consecutive trials
        for index, cell in entries:
            stimulus, label, _ = rows[index]
            trials.append(PlannedTrial(phase, block, stimulus, label, cell, row_index=index))
    return trials
