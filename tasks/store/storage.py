"""Files that appear whole or not at all."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock, Timeout
from fsspec.implementations.local import LocalFileSystem

from timv.schemas.dataset import without_credentials
from timv.schemas.errors import TimvError, Transient
from timv.tasks.warehouse.lake.locations import file_system, http_status, may_pass

DRAFT = ".draft"
_RETRY_DELAYS = 0.2, 1, 4
_LOCK_SECONDS = 60
_GROUP_FOLDER = stat.S_ISGID | stat.S_IWGRP


class Folder:
    def __init__(self, location: str, folder: str) -> None:
        self.label = without_credentials(location)
        with self._guarded():
            self.system, root = file_system(location)
            self.root = f"{root.rstrip('/')}/{folder}"
            if isinstance(self.system, LocalFileSystem):
                _require_no_broken_link(Path(self.root))

    def read(self, path: str) -> bytes:
        with self._guarded():
            return bytes(self.system.cat_file(f"{self.root}/{path}"))

    def matching(self, pattern: str, folder: str) -> list[str]:
        """The paths under `folder` that match, in order. Anything else there is not timv's."""
        with self._guarded(), suppress(FileNotFoundError):
            # Unlike this, `find` takes a folder that it may not read for an empty one.
            self.system.ls(f"{self.root}/{folder}")
            found = self.system.find(f"{self.root}/{folder}")
            paths = (path.rpartition(f"/{folder}/")[2] for path in found)
            return sorted(path for path in paths if re.fullmatch(pattern, path))
        return []

    def exists(self, path: str) -> bool:
        with self._guarded():
            return bool(self.system.exists(f"{self.root}/{path}"))

    def siblings(self, pattern: str) -> list[str]:
        """The names that match among the folders beside this one, and its own."""
        with self._guarded(), suppress(FileNotFoundError):
            paths = self.system.ls(self.root.rpartition("/")[0], detail=False)
            names = (path.rstrip("/").rpartition("/")[2] for path in paths)
            return sorted(name for name in names if re.fullmatch(pattern, name))
        return []

    def create(self, path: str, content: bytes, replacing: bool = False) -> None:
        """Unless it is `replacing` a file, raises FileExistsError if another writer was first."""
        if isinstance(self.system, LocalFileSystem):
            with self._guarded():
                self._create_locally(path, content, replacing)
            return
        for delay in (*_RETRY_DELAYS, None):
            try:
                with self._guarded():
                    self.system.pipe_file(
                        f"{self.root}/{path}", content, mode="overwrite" if replacing else "create"
                    )
                return
            except FileExistsError:
                # If a reply was lost, the writer that came first was this one.
                if self.read(path) == content:
                    return
                raise
            except Transient:
                if delay is None:
                    raise
                time.sleep(delay)

    def _create_locally(self, path: str, content: bytes, replacing: bool) -> None:
        root = Path(self.root)
        target, draft = root / path, root / DRAFT
        root.parent.mkdir(0o700, parents=True, exist_ok=True)
        root.mkdir(0o700, exist_ok=True)
        # Models hold rows of the source, so only a folder that is set up for a group is shared.
        is_shared = root.parent.stat().st_mode & _GROUP_FOLDER == _GROUP_FOLDER
        target.parent.mkdir(parents=True, exist_ok=True)
        for folder in (target.parent, target.parent.parent, root):
            if folder.is_relative_to(root):
                with suppress(PermissionError):  # another member of the group made it
                    folder.chmod(0o2770 if is_shared else 0o700)
        mode = 0o660 if is_shared else 0o600
        with FileLock(root / ".lock", timeout=_LOCK_SECONDS, mode=mode):
            if target.exists() and not replacing:
                raise FileExistsError(path)
            draft.unlink(missing_ok=True)
            with draft.open("wb") as file:
                draft.chmod(mode)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)

    def remove(self, path: str) -> None:
        with self._guarded():
            if self.system.exists(f"{self.root}/{path}"):
                self.system.rm(f"{self.root}/{path}", recursive=True)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except FileExistsError, FileNotFoundError:
            raise
        except ImportError as error:
            raise TimvError(
                f'model.store needs a package: pip install ".[s3]" for S3 ({error})'
            ) from None
        except Timeout:
            raise Transient(
                f"another run has been writing to the model store {self.label}"
            ) from None
        except Exception as error:
            if (
                http_status(error) == HTTPStatus.PRECONDITION_FAILED
            ):  # not every S3 server says which
                raise FileExistsError from None
            raise (Transient if may_pass(error) else TimvError)(
                f"cannot read or write the model store {self.label}: {error}"
            ) from None


def _require_no_broken_link(path: Path) -> None:
    """A volume that is not mounted must not pass for an empty store."""
    for part in (path, *path.parents):
        if part.is_symlink() and not part.exists():
            raise OSError(f"{part} is a link to nothing")
