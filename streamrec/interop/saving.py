"""A `Recommender`'s state as a file, a pickle or a sparse matrix.

A file holds the chunks of a snapshot, as `log.frames` defines them, each after its length as four
little-endian bytes. A pickle holds the same bytes, and the settings.
"""

from __future__ import annotations

import io
import os
import secrets
import shutil
import zlib
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple, Self

from streamrec import engine, fields
from streamrec.errors import FileError
from streamrec.log import frames, snapshots
from streamrec.log.position import Position
from streamrec.log.protocol import NewerFormatError
from streamrec.log.records import Rules
from streamrec.plugin.training import TrainingMatrix
from streamrec.settings import EngineSettings


class SparseRatings(NamedTuple):
    """A `scipy.sparse.csr_array`, and the ids of its rows and of its columns."""

    matrix: Any
    users: list[str]
    items: list[str]


class Saving(engine.Recommender):
    """A base of the public `Recommender`."""

    def expire_after(self) -> float | None:
        """After how many seconds ratings and behaviour are dropped."""
        return self._settings.expire_after

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the events, the catalog, the learned weights and the settings that a log records.

        The file appears whole or not at all, and every later release opens it.
        """
        content, target = self._serialized(), Path(path).resolve()
        if target.exists() and not target.is_file():
            raise FileError(f"{path}: this is a folder, a pipe or a device; name a file")
        partial = target.with_name(f".streamrec-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        except OSError as error:
            raise FileError(f"{path}: {error.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **settings: Any) -> Self:
        """Open what `save` wrote. `settings` are the constructor's, and beat those in the file."""
        try:
            with Path(path).open("rb") as file:
                return cls._read(file, settings)
        except OSError as error:
            raise FileError(f"{path}: {error.strerror}") from None
        except NewerFormatError as error:
            raise FileError(f"{path}: {error}") from None
        except frames.DamageError as error:
            raise FileError(
                f"{path}: `save` did not write this, or it is damaged: {error}"
            ) from None

    def to_sparse(self) -> SparseRatings:
        """The ratings, with a row for each user and a column for each item, in the order of ids.

        Likes and behaviour have the values that stand for them on the scale.
        """
        with self.paused() as store:
            found, ratings = TrainingMatrix.of(store.data), store.ratings
            users = ratings.users.vocabulary.names_of(found.users)
            items = ratings.items.vocabulary.names_of(found.items)
            return SparseRatings(found.csr(), list(users), list(items))

    def __reduce__(self) -> tuple[Any, ...]:
        """Caches and fitted models are left out. The copy builds them again when it is asked."""
        named = {
            name: spec.model_dump(exclude_none=True)
            for name, spec in self._settings.pipelines.items()
        }
        own = set(EngineSettings.model_fields) - {"scale", "event_types", "pipelines"}
        settings = self._settings.model_dump(include=own) | {"pipelines": named}
        # A module has no pickle, so its name stands for it.
        plugins = [p.__name__ if isinstance(p, ModuleType) else p for p in self._plugins]
        return type(self)._unpickle, (self._serialized(), settings, plugins)

    @classmethod
    def _unpickle(cls, content: bytes, settings: dict[str, Any], plugins: list[object]) -> Self:
        modules = [import_module(each) if isinstance(each, str) else each for each in plugins]
        return cls._read(io.BytesIO(content), settings | {"plugins": modules})

    def _serialized(self) -> bytes:
        with self.paused() as store:
            ratings, (scale, behaviors) = store.ratings, self._rules()
            types = {k: v for k, v in behaviors.items() if fields.BEHAVIORS.get(k) != v}
            rules = Rules(scale, types, self.expire_after(), ratings.cutoff, self.weights())
            batches = (
                ratings.dump(users).take(slice(None)) for users in ratings.dump_plan(250_000)
            )
            catalog = [event for each in ratings.catalogs.values() for event in each.dump()]
            chunks = snapshots.sealed(snapshots.Capture(Position(), rules, batches, catalog))
        return b"".join(len(chunk).to_bytes(4, "little") + chunk for chunk in chunks)

    @classmethod
    def _read(cls, file: IO[bytes], settings: dict[str, Any]) -> Self:
        manifest = frames.parse(_next_payload(file)).header
        if not isinstance(manifest, frames.Manifest):
            raise frames.DamageError("it has no manifest")
        recorded = manifest.model_dump(include={"scale", "event_types", "expire_after"})
        restored = cls(**recorded | settings)
        with restored.paused() as store:
            store.expire(manifest.expired_before)
        for checksum in manifest.checksums:
            payload = _next_payload(file)
            if zlib.crc32(payload) != checksum:
                raise frames.DamageError("a chunk is not its own")
            frame = frames.parse(payload)
            if frame.batch:
                restored.apply(frame.batch)
            restored.apply_catalog(frame.catalog)
        restored.set_weights(manifest.weights)
        return restored


def _next_payload(file: IO[bytes]) -> bytes:
    size = int.from_bytes(file.read(4), "little")
    return frames.unseal(file.read(min(size, 2 * frames.MAX_BYTES)), "the file")
