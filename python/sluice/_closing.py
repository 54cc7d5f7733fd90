"""What a Runtime and a Model share: closing, and the `with` block."""

from typing import Self

from sluice._native import Model, Runtime


class Closing:
    __slots__ = ("__weakref__", "_native")

    _native: Runtime | Model

    def close(self) -> None:
        self._native.close()

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._native.is_closed()

    def __enter__(self) -> Self:
        return self

    def _abandon(self) -> None:
        """Closes, and cancels the work that has been accepted."""
        raise NotImplementedError

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self._abandon()
            return
        try:
            self.close()
        except KeyboardInterrupt:
            self._abandon()
            raise
