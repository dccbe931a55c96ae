"""What a checkpoint remembers of its scenes, so that it is never tested on one that it has seen."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lightning_coral.nbv.data.label_cache import Scene
from lightning_coral.nbv.scenes.duplicates import Signature, SignatureSet


class Provenance(NamedTuple):
    """The signatures of the scenes that were trained or validated on and of the test scenes, and the split's number.

    `digests` are those of the former scenes' files. Without them, a scene is known by its signature alone.
    """

    seen: Sequence[Signature] = ()
    held_out: Sequence[Signature] = ()
    split: int | None = None
    digests: Sequence[str] = ()

    def find_held_out(self, scenes: Iterable[Scene], split: int) -> list[Scene]:
        """The checkpoint's own test scenes. Splitting again could give others, if a file was renamed or added."""
        held_out = SignatureSet(self.held_out if self.split == split else ())
        digests = set(self.digests)
        return [scene for scene in scenes if scene.signature in held_out and scene.digest not in digests]

    def drop_seen(self, scenes: list[Scene], *, with_copies: bool) -> list[Scene]:
        """Leave out, with a warning, the scenes that were trained or validated on and, if asked, their copies."""
        shapes = SignatureSet(self.seen if with_copies or not self.digests else ())
        digests = set(self.digests)
        seen = [scene.name for scene in scenes if scene.signature in shapes or scene.digest in digests]
        if len(seen) == len(scenes):
            raise ValueError(
                f"The checkpoint was trained or validated on all the test scenes: {seen}. Use the `split` of its "
                "training, or give other `test_meshes`."
            )
        if seen:
            warnings.warn(f"Left out of the test, as the checkpoint was trained or validated on: {seen}", stacklevel=1)
        return [scene for scene in scenes if scene.name not in seen]
