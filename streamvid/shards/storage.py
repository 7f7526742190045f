"""Reading ranges of a stored file."""

from pathlib import Path

from streamvid.errors import StorageError


class LocalFile:
    def __init__(self, path: str) -> None:
        self.name = path

    def _failure(self, error: OSError) -> StorageError:
        if isinstance(error, FileNotFoundError):
            return StorageError(f"{self.name} does not exist.")
        return StorageError(f"{self.name} cannot be read: {error.strerror}.")

    def size(self) -> int:
        try:
            return Path(self.name).stat().st_size
        except OSError as error:
            raise self._failure(error) from None

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer only where the file ends."""
        try:
            with Path(self.name).open("rb") as file:
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise self._failure(error) from None


def open_file(url: str) -> LocalFile:
    return LocalFile(url)
