"""The workspace: the directory that holds all data of one installation, and its writer lock."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from platformdirs import user_data_path

from softabsa.exceptions import SoftabsaError
from softabsa.utils.io import atomic_write

WORKSPACE_VARIABLE = "SOFTABSA_HOME"
LOGIN_USER_NAME = "softabsa"  # for HTTP authentication at the workspace's servers


class WorkspaceBusyError(SoftabsaError):
    """Another process holds a lock of the workspace. Nothing is wrong with the workspace."""


def get_utc_now() -> datetime:
    """Return the current time in whole seconds as naive UTC, like every stored timestamp."""
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


@dataclass(frozen=True)
class Workspace:
    """The paths of the files and directories under `root`."""

    root: Path

    @classmethod
    def from_environment(cls) -> Workspace:
        """Return the workspace at SOFTABSA_HOME, or in the platform's user data directory."""
        root = os.environ.get(WORKSPACE_VARIABLE) or user_data_path("softabsa")
        return cls(Path(root).expanduser().absolute())

    @property
    def settings_file(self) -> Path:
        """The user's settings, which are optional."""
        return self.root / "softabsa.toml"

    @property
    def warehouse_file(self) -> Path:
        """The private DuckDB database."""
        return self.root / "warehouse.duckdb"

    @property
    def published_directory(self) -> Path:
        """A symlink to the current release in `releases_directory`."""
        return self.root / "published"

    @property
    def mirror_directory(self) -> Path:
        """Hard links to the published files, for programs that do not follow symlinks."""
        return self.root / "current"

    @property
    def releases_directory(self) -> Path:
        """The releases, in one subdirectory per run id."""
        return self.root / "releases"

    @property
    def models_directory(self) -> Path:
        """The fitted models, in one subdirectory per run id."""
        return self.root / "models"

    @property
    def encoders_directory(self) -> Path:
        """The bundled encoder and the fine-tuned encoders."""
        return self.root / "encoders"

    @property
    def vectors_directory(self) -> Path:
        """The caches of embeddings and other per-text vectors."""
        return self.root / "vectors"

    @property
    def reports_directory(self) -> Path:
        """The Evidently drift reports, one HTML file per run id."""
        return self.root / "reports"

    @property
    def prefect_directory(self) -> Path:
        """The files of the workspace's Prefect server."""
        return self.root / "prefect"

    @property
    def prefect_database(self) -> Path:
        """The Prefect server's SQLite database."""
        return self.prefect_directory / "prefect.db"

    @property
    def server_log(self) -> Path:
        """The Prefect server's log file."""
        return self.prefect_directory / "server.log"

    @property
    def password_file(self) -> Path:
        """The generated password for the workspace's servers."""
        return self.root / "password"

    def initialise_root(self) -> None:
        """Create `root`, restrict its permissions, and generate a password on first use.

        Group permissions are removed on first use only, so the owner can grant them later. World
        permissions are always removed, because systemd restores them whenever a service starts.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        is_first_use = not (self.password_file.exists() and self.password_file.read_text().strip())
        root_stat, forbidden_bits = self.root.stat(), 0o077 if is_first_use else 0o007
        if root_stat.st_mode & forbidden_bits and root_stat.st_uid == os.geteuid():
            self.root.chmod(root_stat.st_mode & ~forbidden_bits)
        self.restrict_settings_file()
        if is_first_use:
            # No lock is held yet, so the temporary path must be unique to this process.
            path = self.password_file.resolve()
            temporary_path = path.with_name(f".password-{secrets.token_hex(8)}")
            with atomic_write(path, temporary_path=temporary_path):
                temporary_path.touch(mode=0o600)
                temporary_path.write_text(f"{secrets.token_urlsafe(18)}\n")

    def restrict_settings_file(self) -> None:
        """Make the settings file, which holds secret URLs, accessible only to its owner."""
        with suppress(OSError):  # it is missing, another user's, or on a read-only file system
            file_stat = self.settings_file.stat()
            if file_stat.st_mode & 0o177 and file_stat.st_uid == os.geteuid():
                self.settings_file.chmod(file_stat.st_mode & 0o600)

    def get_credentials(self) -> str:
        """Return "user:password" for the workspace's servers, initialising `root` if necessary.

        PREFECT_SERVER_API_AUTH_STRING, if set, overrides the generated password.
        """
        self.initialise_root()
        configured_credentials = os.environ.get("PREFECT_SERVER_API_AUTH_STRING")
        return (
            configured_credentials or f"{LOGIN_USER_NAME}:{self.password_file.read_text().strip()}"
        )

    def is_locked(self) -> bool:
        """Return whether a process holds the writer lock."""
        from filelock import FileLock

        with suppress(OSError), FileLock(self.root / "lock").acquire(timeout=0):
            return False
        return True

    @contextmanager
    def acquire_lock(self, purpose: str, timeout_seconds: float = 5) -> Iterator[None]:
        """Hold the exclusive writer lock, which the operating system releases if the process dies.

        `purpose`, such as "a backup", appears in the error of any process that times out waiting.
        """
        from filelock import FileLock, Timeout  # deferred: read-only commands do not need it

        self.initialise_root()
        holder_file = self.root / "lock-holder.txt"
        try:
            acquired_lock = FileLock(self.root / "lock").acquire(timeout=timeout_seconds)
        except Timeout:
            raise WorkspaceBusyError(
                f"{self.root} is in use by {holder_file.read_text()}. "
                "Try again when that has finished."
            ) from None
        with acquired_lock:
            holder_file.write_text(f"{purpose} (process {os.getpid()}, since {get_utc_now()} UTC)")
            yield
