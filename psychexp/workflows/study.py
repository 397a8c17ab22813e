"""The study directory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from psychexp.analysis.settings import AnalysisSettings
from psychexp.errors import UserError
from psychexp.files.atomic_write import suppress_unsupported_call
from psychexp.files.model_cache import get_cache_directory
from psychexp.files.text import compute_sha256
from psychexp.formatting import format_list
from psychexp.protocol.loading import load_protocol
from psychexp.protocol.planning.planner import Planner
from psychexp.protocol.planning.validation import build_planner
from psychexp.protocol.trial import SessionPlan
from psychexp.sessions.directory import drop_duplicate_sessions, list_session_paths
from psychexp.sessions.header import Header
from psychexp.sessions.reader import read_header
from psychexp.sessions.recruitment import Registry
from psychexp.sessions.table import SessionDataset, load_dataset
from psychexp.sessions.withdrawals import Withdrawals
from psychexp.stimuli.sets import SOURCE_DIRECTORY_NAME, StimulusSet
from psychexp.stimuli.training import TrainingSet, get_label_error

PathLike = str | os.PathLike[str]
SERVER_LOCK = "serving sessions"  # held for as long as `serve` runs


class Study:
    """A study directory: its paths, settings, stimuli, sessions and locks."""

    def __init__(self, directory: PathLike) -> None:
        self.directory = Path(directory)
        self.sessions_directory = self.directory / "sessions"
        self.results_directory = self.directory / "results"
        self.cache_directory = self.directory / ".cache"
        self.renamed_directory = self.directory / "renamed"
        self.earlier_pilots_directory = self.directory / "earlier-pilots"
        self.online_directory = self.directory / "online"
        protocol_path = self.directory / "protocol.toml"
        if not protocol_path.is_file():
            raise UserError(
                f"{directory} is not a study: it has no protocol.toml. Make one with `psychexp"
                " init`."
            )
        self.protocol = load_protocol(protocol_path)
        self.withdrawals = Withdrawals(self.directory / "withdrawn")

    @cached_property
    def analysis(self) -> AnalysisSettings:
        """The settings in analysis.toml, or the defaults if there is no such file."""
        path = self.directory / "analysis.toml"
        return AnalysisSettings.load(path) if path.exists() else AnalysisSettings()

    @cached_property
    def optional_stimuli(self) -> StimulusSet | None:
        """The study's stimulus set, or None if it has no images.

        Raises:
            UserError: The manifest has a label that is not one of the protocol's categories.
        """
        if not (self.directory / "stimuli").exists():
            return None
        categories = self.protocol.categories
        stimuli = StimulusSet.load(self.directory / "stimuli", categories)
        unknown_labels = sorted(set(stimuli.manifest.label) - {*categories, ""})
        if unknown_labels:
            raise UserError(
                f"{stimuli.folder / 'manifest.csv'} has the label {format_list(unknown_labels)},"
                f" but the categories in protocol.toml are {format_list(categories)}. Make them"
                " agree."
            )
        return stimuli

    @property
    def stimuli(self) -> StimulusSet:
        """The study's stimulus set. Without one, this raises `UserError`."""
        if self.optional_stimuli is None:
            raise UserError(
                f"{self.directory} has no images. Make a study with `psychexp init STUDY --stimuli"
                " SET`."
            )
        return self.optional_stimuli

    @cached_property
    def training_set(self) -> TrainingSet | None:
        """The set that `training_set` names, or else the labelled source set of the morphs."""
        configured_path = self.analysis.comparison.training_set
        categories = self.protocol.categories
        if configured_path:
            source = StimulusSet.load(self.directory / configured_path, categories)
            return TrainingSet(source, self.stimuli, categories)
        source_directory = self.stimuli.folder / SOURCE_DIRECTORY_NAME
        if not source_directory.is_dir():
            return None
        source = StimulusSet.load(source_directory, categories)
        if get_label_error(source, categories):
            return None
        return TrainingSet(source, self.stimuli, categories)

    @property
    def labels(self) -> dict[str, str]:
        """The label of each stimulus, by its name."""
        return dict(zip(self.stimuli.manifest.stimulus, self.stimuli.manifest.label, strict=True))

    def make_planner(self, previous_plans: Iterable[SessionPlan] = ()) -> Planner:
        """Return a planner that balances new subjects against `previous_plans`."""
        return build_planner(self.protocol, self.stimuli, previous_plans)

    def read_headers(self, kind: str | None = None) -> dict[Path, Header]:
        """Return the headers of one `kind` of session, or of all, without copies or withdrawals."""
        candidates = {
            path: read_header(path) for path in list_session_paths(self.sessions_directory)
        }
        readable_headers = {path: header for path, header in candidates.items() if header}
        return {
            path: header
            for path, header in drop_duplicate_sessions(readable_headers).items()
            if kind in (None, header.kind) and not self.is_withdrawn(header)
        }

    def collect_sessions(self, selection: str | None = None) -> SessionDataset:
        """Read the trials that a value of --data selects: by default those of people, if any."""
        return load_dataset(
            self.sessions_directory, selection, self.analysis.skip_damaged, self.withdrawals
        )

    def get_registry(self, kind: str) -> Registry:
        """Return the registrations of the online subjects of one `kind`: "people" or "pilot"."""
        return Registry(self.online_directory / kind)

    def is_withdrawn(self, header: Header) -> bool:
        return self.withdrawals.is_excluded(header)

    def is_locked(self, resource: str) -> bool:
        """Return whether a running command holds the lock on `resource`."""
        try:
            with self.lock(resource):
                return False
        except UserError:
            return True

    @contextmanager
    def lock(
        self, resource: str, timeout_s: float = 0, lock_cache: dict | None = None
    ) -> Iterator[None]:
        """Hold the exclusive lock on `resource`, or raise `UserError` if another command has it.

        This waits for up to `timeout_s`. The operating system releases the lock when its process
        ends, however that happens. A caller that takes a lock often can keep its objects in
        `lock_cache`, which only one thread may use at a time.
        """
        from filelock import BaseFileLock, FileLock, Timeout

        def acquire_lock(directory: Path, name: str) -> BaseFileLock:
            """Acquire the lock `name`, or raise `UserError` if it stays taken."""
            locks = {} if lock_cache is None else lock_cache
            if name not in locks:
                directory.mkdir(parents=True, exist_ok=True)
                path = directory / compute_sha256(name.casefold().encode())[:16]
                locks[name] = FileLock(path, thread_local=False)
            lock = locks[name]
            try:
                lock.acquire(timeout_s)
            except Timeout:
                raise UserError(
                    f"Another psychexp is working on {resource} in {self.directory}. Let it end"
                    " first."
                ) from None
            return lock

        lock = None
        with suppress(NotImplementedError), suppress_unsupported_call():
            lock = acquire_lock(self.directory / ".locks", resource)
        if lock is None:
            # On a network share without locks, this computer's commands still exclude each other.
            lock = acquire_lock(
                get_cache_directory() / "locks", f"{self.directory.resolve()} {resource}"
            )
        try:
            yield
        finally:
            lock.release()
