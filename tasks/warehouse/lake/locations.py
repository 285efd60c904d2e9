"""What reading and writing files share, wherever those lie."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from fsspec import AbstractFileSystem, url_to_fs

from timv.schemas.dataset import without_credentials
from timv.schemas.errors import TimvError, Transient

_LONGEST_MESSAGE = 200


def file_system(location: str) -> tuple[AbstractFileSystem, str]:
    """And the path in it."""
    return url_to_fs(location, use_listings_cache=False)


@contextmanager
def file_errors(location: str) -> Iterator[None]:
    shown = without_credentials(location)
    try:
        yield
    except TimvError:
        raise
    except ImportError as error:
        extra = "delta" if error.name == "deltalake" else "s3"
        raise TimvError(
            f'{shown} needs a package: in timv\'s checkout, run pip install ".[{extra}]" ({error})'
        ) from None
    except Exception as error:
        said = str(error).replace(location, shown).partition("\n")[0][:_LONGEST_MESSAGE]
        kind = Transient if may_pass(error) else TimvError
        raise kind(f"cannot read or write {shown}: {said}") from None


def may_pass(error: BaseException) -> bool:
    """Whether an object store's error may be gone at another try."""
    lost: tuple[type[BaseException], ...] = ConnectionError, TimeoutError
    if botocore := sys.modules.get("botocore.exceptions"):  # loaded only for S3
        lost += botocore.ConnectionError, botocore.HTTPClientError
    status = http_status(error)
    return status == HTTPStatus.CONFLICT or status >= 500 or isinstance(error, lost)


def http_status(error: BaseException) -> int:
    """s3fs raises an OSError, from botocore's error with the server's reply. 0 if there is none."""
    reply = getattr(error.__cause__ or error, "response", None)
    return int(reply["ResponseMetadata"].get("HTTPStatusCode", 0)) if isinstance(reply, dict) else 0
