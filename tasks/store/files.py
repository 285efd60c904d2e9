"""Files that appear whole or not at all, and are never overwritten."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from fsspec import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from timv.schemas.errors import TimvError, Transient


class Files:
    def __init__(self, location: str, folder: str) -> None:
        self.label = re.sub(r"//[^/]*@", "//", location)
        with self._guarded():
            self.system, root = url_to_fs(location, use_listings_cache=False)
        self.root = f"{root.rstrip('/')}/{folder}"

    def read(self, path: str) -> bytes:
        with self._guarded():
            return bytes(self.system.cat_file(f"{self.root}/{path}"))

    def matching(self, pattern: str, folder: str) -> list[str]:
        """The paths under `folder` that match, in order. Anything else there is not timv's."""
        with self._guarded():
            found = self.system.find(f"{self.root}/{folder}")
        paths = (path.rpartition(f"/{folder}/")[2] for path in found)
        return sorted(path for path in paths if re.fullmatch(pattern, path))

    def create(self, path: str, content: bytes) -> None:
        """Raises FileExistsError if another writer was first."""
        with self._guarded():
            if not isinstance(self.system, LocalFileSystem):
                self.system.pipe_file(f"{self.root}/{path}", content, mode="create")
                return
            target, draft = Path(self.root, path), Path(self.root, ".draft")
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(Path(self.root, ".lock")):
                if target.exists():
                    raise FileExistsError(path)
                with draft.open("wb") as file:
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
        except (FileExistsError, FileNotFoundError):
            raise
        except ImportError as error:
            raise TimvError(
                f'model.store needs a package: pip install ".[s3]" for S3 ({error})'
            ) from None
        except Exception as error:
            passing = re.search("Connect|Timeout", type(error).__name__)
            raise (Transient if passing else TimvError)(
                f"the model store {self.label}: {error}"
            ) from None
