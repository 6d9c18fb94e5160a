"""The input line: what its keys do, its completions and its history. All of it runs in the screen's thread."""

import heapq
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

import orjson
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from fc_agent.base.atomic import make_private_directory, privately
from fc_agent.cli.terminal.screen import Action, Question, View
from fc_agent.views.printing import inert
from fc_agent.workspace.walk import walk
from fc_core.config import MODES
from fc_core.jsonvalue import clean_text

_QUIET_S = 0.4
"""The pause in typing after which keys go to a question and not to the draft."""
_ALONE_S = 0.25
"""The pause after which a single key counts as a choice."""
_TWICE_S = 2.0
"""The time within which a second Ctrl-C leaves."""
_PASTE_LINES, _PASTE_CHARS = 8, 1_000
_FOLDED_PASTE = re.compile(r"\[Paste \d+: [\d,]+ \w+\]")


class Editor:
    def __init__(self, view: View, history: History, act: Callable[[Action], None]) -> None:
        self.draft = Buffer(history=history, completer=ThreadedCompleter(Completions(view)), complete_while_typing=True)
        self.answer = Buffer(multiline=False)
        self.question: Question | None = None
        self.is_answering = self._has_browsed = False
        self._view, self._act = view, act
        self._reply: Callable[[str | None], None] = lambda answer: None
        self._quiet_since = self._leave_until = 0.0
        self._pastes: dict[str, str] = {}
        """Each long paste, by the label that stands for it in the draft."""

    @property
    def is_about_to_leave(self) -> bool:
        return time.monotonic() < self._leave_until

    def pose(self, question: Question, reply: Callable[[str | None], None]) -> None:
        self.withdraw()
        self.question, self._reply, self._quiet_since = question, reply, time.monotonic()

    def withdraw(self) -> None:
        self.question, self.is_answering, self._has_browsed = None, False, False
        self.answer.reset()

    def note_key(self, sender: object) -> None:
        self._quiet_since = time.monotonic()

    def open_answer_if_quiet(self) -> None:
        """Until the person pauses, their keys still belong to the message that they were typing."""
        if (question := self.question) is None:
            return
        quiet_s = time.monotonic() - self._quiet_since
        self.is_answering |= quiet_s > _QUIET_S
        # A key that others follow at once is no choice, but the start of words such as "2 spaces, please".
        is_pressed = self.answer.text in question.options and not self._has_browsed and quiet_s > _ALONE_S
        if question.takes_one_key and is_pressed:
            self._finish(self.answer.text)

    def give_back(self, text: str) -> None:
        self.draft.document = Document("\n".join(filter(None, [text, self.draft.text])))

    def bindings(self) -> KeyBindings:
        keys = KeyBindings()
        answering = Condition(lambda: self.is_answering)
        drafting = ~answering & ~is_searching
        is_empty = Condition(lambda: not self.draft.text)
        keys.add("enter", filter=drafting)(lambda event: self._submit("send"))
        keys.add("escape", "enter", filter=drafting)(lambda event: self._submit("queue"))
        keys.add("c-j", filter=drafting)(lambda event: self.draft.insert_text("\n"))
        keys.add("c-g", filter=drafting)(self._edit_outside)
        keys.add("c-o")(lambda event: self._act(Action("unfold")))
        keys.add("s-tab", filter=drafting & ~has_completions)(lambda event: self._act(Action("next_mode")))
        keys.add(Keys.BracketedPaste, filter=drafting)(self._paste)
        keys.add("backspace", filter=drafting & Condition(lambda: bool(self._label_behind())))(self._delete_paste)
        has_queue = Condition(lambda: bool(self._view.queued))
        keys.add("up", filter=drafting & is_empty & has_queue)(lambda event: self._act(Action("take_back")))
        keys.add("c-d", filter=drafting & is_empty)(lambda event: self._act(Action("leave")))
        keys.add("escape", filter=~is_searching)(self._escape)
        keys.add("escape", "escape", filter=~is_searching)(self._escape)
        keys.add("escape", "<any>")(lambda event: None)  # An Alt key that means nothing here is not Esc.
        keys.add("c-c", filter=~is_searching)(self._interrupt)
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        keys.add("enter", filter=answering)(self._send_answer)
        keys.add("up", filter=answering)(lambda event: self._choose(-1))
        keys.add("down", filter=answering)(lambda event: self._choose(1))
        keys.add("c-d", filter=answering & Condition(lambda: not self.answer.text))(lambda event: self._finish(None))
        return keys

    def _submit(self, kind: Literal["send", "queue"]) -> None:
        draft = self.draft
        if draft.complete_state and draft.complete_state.current_completion and not draft.text.startswith("/"):
            draft.insert_text(" ")
        elif draft.document.char_before_cursor == "\\" and draft.cursor_position:
            draft.delete_before_cursor()
            draft.insert_text("\n")
        elif text := clean_text(self._unfold_pastes()).strip():
            if len(offered := [name for name in self._view.commands if f"/{name}".startswith(text)]) == 1:
                text = draft.text = f"/{offered[0]}"
            draft.reset(append_to_history=True)
            self._act(Action(kind, text))

    def _paste(self, event: KeyPressEvent) -> None:
        text = event.data.replace("\r\n", "\n").replace("\r", "\n")
        if (lines := text.rstrip("\n").count("\n") + 1) > _PASTE_LINES or len(text) > _PASTE_CHARS:
            size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
            label = f"[Paste {len(self._pastes) + 1}: {size}]"
            self._pastes[label], text = text, label
        self.draft.insert_text(text)

    def _label_behind(self) -> str:
        return next(filter(self.draft.document.text_before_cursor.endswith, self._pastes), "")

    def _delete_paste(self, event: KeyPressEvent) -> None:
        self.draft.delete_before_cursor(len(self._label_behind()))

    def _unfold_pastes(self) -> str:
        """Replaces each label with its paste. Call it before the draft goes anywhere, even into the history."""
        self.draft.text = _FOLDED_PASTE.sub(lambda found: self._pastes.get(found[0], found[0]), self.draft.text)
        return self.draft.text

    def _edit_outside(self, event: KeyPressEvent) -> None:
        self._unfold_pastes()
        self.draft.open_in_editor()

    def _escape(self, event: KeyPressEvent) -> None:
        if self.draft.complete_state and not self.is_answering:
            self.draft.cancel_completion()
        else:
            self._act(Action("cancel"))

    def _interrupt(self, event: KeyPressEvent) -> None:
        if self.draft.text and self.question is None:
            self._unfold_pastes()
            self.draft.reset(append_to_history=True)
        elif self.is_about_to_leave:
            self._act(Action("leave"))
        elif self._view.busy_since is not None:
            self._act(Action("cancel"))
        else:
            self._leave_until = time.monotonic() + _TWICE_S

    def _choose(self, step: int) -> None:
        if keys := list(self.question.options if self.question else ()):
            at = keys.index(self.answer.text) + step if self.answer.text in keys else min(step, 0)
            self.answer.document, self._has_browsed = Document(keys[at % len(keys)]), True

    def _send_answer(self, event: KeyPressEvent) -> None:
        if text := clean_text(self.answer.text).strip():  # A stray Enter approves nothing.
            self._finish(text)

    def _finish(self, answer: str | None) -> None:
        self.withdraw()
        self._reply(answer)


_MAX_FILES, _OFFERED, _FRESH_S = 50_000, 50, 5.0


class Completions(Completer):
    """Completes slash commands and `@file` mentions."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._files: list[str] = []
        self._stale_at = 0.0

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if re.fullmatch(r"/\S*", text):
            for name, description in self._view.commands.items():
                if name.startswith(text[1:]):
                    yield Completion(inert(f"/{name}"), -len(text), display_meta=description)
        elif found := re.fullmatch(r"/mode +(\w*)", text):
            yield from (Completion(mode, -len(found[1])) for mode in MODES if mode.startswith(found[1]))
        elif found := re.search(r"(?<!\S)@(\S*)$", document.current_line_before_cursor):
            for path in self._matching(found[1].lower()):
                yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(found[0]), display=path)

    def _matching(self, part: str) -> list[str]:
        """The paths that contain `part`. Those whose file name starts with it come first."""
        if time.monotonic() > self._stale_at:
            with suppress(OSError):  # The last list serves, and the next key tries again.
                files = walk(self._view.workspace, self._view.workspace)
                self._files = list(map(inert, islice(files, _MAX_FILES)))
                self._stale_at = time.monotonic() + _FRESH_S
        return heapq.nsmallest(
            _OFFERED,
            (path for path in self._files if part in path.lower()),
            key=lambda path: (not path.rpartition("/")[2].lower().startswith(part), len(path), path),
        )


_LOADED_BYTES = 1_000_000


class PrivateHistory(History):
    """One JSON string a line, in a file that only the user can read. Trouble with it is no reason to stop."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOADED_BYTES))
            for line in reversed(file.readlines()):
                with suppress(orjson.JSONDecodeError):
                    if isinstance(entry := orjson.loads(line), str):
                        yield entry

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            make_private_directory(self._path.parent)
            with open(self._path, "ab", opener=privately) as file:
                file.write(orjson.dumps(clean_text(string)) + b"\n")
