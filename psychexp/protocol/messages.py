"""The texts for one subject, with the keys and the category names substituted."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

from psychexp.protocol.controls import Controls
from psychexp.protocol.inputs import list_confidence_inputs
from psychexp.protocol.keyboards import US_LAYOUT
from psychexp.protocol.legends import Legend
from psychexp.protocol.settings.forms import ConsentSettings, Question
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.settings.texts import (
    DEFAULT_CATEGORY_PROMPT,
    PLACEHOLDER_PATTERN,
    get_display_name,
    has_confidence_placeholder,
)

COLUMN_SEPARATOR = (
    "\t"  # separates the columns of a line, which run from left to right in any script
)
_KEY_PLACEHOLDERS = ("{first_key}", "{second_key}")
_CATEGORY_PLACEHOLDERS = ("{first}", "{second}")
_COLUMN_GAP_PATTERN = re.compile(r"\s*\t\s*| {3,}")


class Paginator(Protocol):
    """A function that splits a text into pages that fit the screen, above any controls."""

    def __call__(self, text: str, has_controls: bool = False) -> list[str]: ...


@dataclass(frozen=True)
class MessageFormatter:
    """Formats the templates under `[text]` for one assignment of keys to categories."""

    protocol: ProtocolSettings
    keys: tuple[str, ...]  # the input of each response
    get_key_x_position: Callable[[str], float] = US_LAYOUT.get_key_x_position  # of a key name

    def format_text(self, name: str, label: str = "", done: int = 0, total: int = 0) -> str:
        """Return the template `name` with its placeholders replaced.

        `label`, `done` and `total` are the values of the placeholders of those names. Without
        confidence keys, the lines that mention them are omitted.
        """
        template = getattr(self.protocol.text, name)
        if template is None:
            template = self.protocol.text.pause
        if template == DEFAULT_CATEGORY_PROMPT and not self.protocol.has_two_category_keys:
            template = "{keys}"
        if self.protocol.response.kind == "choice":
            template = template.replace(
                ": {label}", ""
            )  # an image's name means nothing to a subject
        lines = template.splitlines()
        if self.protocol.confidence_level_count == 1:
            lines = [line for line in lines if not has_confidence_placeholder(line)]
        template = "\n".join(self._arrange_columns(lines))
        values = self._key_labels | self._get_category_names(label)
        values |= {"done": str(done), "total": str(total)}
        return PLACEHOLDER_PATTERN.sub(lambda match: values[match[1]], template).strip()

    @cached_property
    def legend(self) -> Legend:
        return Legend(self.protocol, self.keys, self.get_key_x_position)

    @cached_property
    def _key_labels(self) -> dict[str, str]:
        """The display text of each placeholder that stands for keys."""
        legend = self.legend
        keys = {"proceed_key": self.protocol.keys.proceed}
        if self.protocol.has_two_category_keys:
            keys["first_key"], keys["second_key"] = self.keys
        scale = self.protocol.confidence
        if scale and scale.device == "mouse":
            keys |= {"unsure_key": str(scale.minimum), "sure_key": str(scale.maximum)}
        elif confidence_keys := list_confidence_inputs(self.protocol):
            keys |= {"unsure_key": confidence_keys[0], "sure_key": confidence_keys[-1]}
        labels = {placeholder: legend.format_key(key) for placeholder, key in keys.items()}
        return labels | {"keys": legend.format_keys()}

    def _get_category_names(self, label: str) -> dict[str, str]:
        """Return the display text of each placeholder that stands for categories."""
        protocol = self.protocol
        options = protocol.task.options if protocol.response.kind == "category" else ()
        options = options or protocol.categories
        names = {
            "first": options[:1],
            "second": options[1:2],
            "label": [label],
            "options": options,
            "go": protocol.go_categories,
        }
        return {
            placeholder: ", ".join(map(self.legend.format_option, categories))
            for placeholder, categories in names.items()
        }

    def _arrange_columns(self, lines: list[str]) -> Iterator[str]:
        """Yield `lines`, with each of the two keys in the column on its side of the keyboard.

        A wide gap separates columns. They are not swapped if another line, such as a row of
        category names, may depend on their order.
        """
        rows = [_COLUMN_GAP_PATTERN.split(line.strip()) for line in lines]
        key_orders = [_find_key_order(row) for row in rows]
        has_key_columns = any(key_orders)
        for line, row, key_order in zip(lines, rows, key_orders, strict=True):
            if len(row) != 2 or not has_key_columns:
                yield line.replace(COLUMN_SEPARATOR, "    ")
                continue
            if key_order:
                left, right = key_order
                has_category_names = (
                    _CATEGORY_PLACEHOLDERS[left] in row[0]
                    and _CATEGORY_PLACEHOLDERS[right] in row[1]
                )
                can_swap = len(lines) == 1 or has_category_names
                if can_swap and self._is_right_of(self.keys[left], self.keys[right]):
                    row.reverse()
            yield COLUMN_SEPARATOR.join(row)

    def _is_right_of(self, key: str, other_key: str) -> bool:
        return self.get_key_x_position(key) > self.get_key_x_position(other_key)

    def format_screen(self, name: str, completed_count: int = 0, planned_count: int = 0) -> str:
        """Return the whole text of the screen `name`. Both trial counts include the practice.

        Each screen after the instructions adds the category prompt. A break or a resumption also
        adds the progress through the test trials.
        """
        text = self.format_text(name)
        if name in ("instructions", "debriefing"):
            return text
        prompt = self.format_text("category_prompt")
        if name == "after_practice":
            return f"{text}\n\n{prompt}".strip()
        practice_count = self.protocol.trials.practice
        progress = self.format_text(
            "progress",
            done=max(completed_count - practice_count, 0),
            total=planned_count - practice_count,
        )
        return "\n\n".join(filter(None, [text, progress, prompt]))

    def split_pages(self, text: str, paginate: Paginator) -> list[str]:
        """Return the pages of `text`, with the `next_page` footer on all but the last."""
        pages = paginate(text)
        pages_with_footers = []
        for number, page in enumerate(pages[:-1], 1):
            footer = self.format_text("next_page", done=number, total=len(pages))
            pages_with_footers.append(f"{page}\n\n{footer}")
        return [*pages_with_footers, pages[-1]]

    def split_consent_pages(self, consent: ConsentSettings, paginate: Paginator) -> list[str]:
        """Return the pages of the consent text, which leave room for the buttons."""
        return self.split_pages(consent.text.strip(), partial(paginate, has_controls=True))

    def get_consent_controls(self, consent: ConsentSettings) -> Controls:
        """Return the buttons that accept and decline, which work by key too."""
        texts = zip(consent.keys, (consent.accept, consent.decline), strict=True)
        captions = tuple(f"{self.legend.format_key(key)}: {text}" for key, text in texts)
        return Controls("buttons", consent.keys, captions, is_form=True)

    def format_question(
        self, question: Question, typed_text: str = "", is_rejected: bool = False
    ) -> str:
        """Return the screen of `question`, with the answer so far."""
        enter_label = get_display_name("return", self.protocol.text.key_names, "ENTER")
        footer = self.format_text("invalid_answer") if is_rejected else f"[{enter_label}]"
        paragraphs = [question.text.strip(), question.format_hint(), f"{typed_text}_", footer]
        return "\n\n".join(filter(None, paragraphs))

    def format_unpaginated_texts(self) -> dict[str, str]:
        """Return, by name, the texts that cannot be paginated and so must fit one screen."""
        protocol = self.protocol
        is_go_no_go = protocol.response.kind == "go-no-go"
        names = [] if is_go_no_go else ["category_prompt"]
        if protocol.confidence_level_count > 1:
            names.append("confidence_prompt")
        if protocol.trials.deadline_ms and not is_go_no_go:
            names.append("too_slow")
        names.append("goodbye")
        texts = {name: self.format_text(name) for name in names}
        if protocol.trials.feedback:
            for name in ("correct", "wrong"):
                for number, option in enumerate(protocol.task.options or [""], 1):
                    texts[f"{name}_{number}"] = self.format_text(name, option)
        return texts

    def format_all_screens(self, paginate: Paginator) -> dict[str, str]:
        """Return every page that a session can show, by names such as pause and pause_2."""
        practice_count = self.protocol.trials.practice
        planned_count = practice_count + self.protocol.test_trial_count
        names = ["instructions", "after_practice", "pause", "resume"]
        if not practice_count:
            names.remove("after_practice")
        screens = {}
        for name in names:
            text = self.format_screen(name, planned_count // 2, planned_count)
            for number, page in enumerate(self.split_pages(text, paginate), 1):
                page_name = name if number == 1 else f"{name}_{number}"
                screens[page_name] = page
        return screens | self.format_unpaginated_texts()


def _find_key_order(columns: list[str]) -> tuple[int, int] | None:
    """Return the category indices of the left and the right column's keys.

    Return None unless there are two columns, each with a different one of the two keys.
    """
    key_indices = [
        [index for index, placeholder in enumerate(_KEY_PLACEHOLDERS) if placeholder in column]
        for column in columns
    ]
    if key_indices == [[0], [1]]:
        return 0, 1
    if key_indices == [[1], [0]]:
        return 1, 0
    return None
