"""The limits on a mesh file, and the errors that the readers share."""

from typing import NamedTuple


class UnusableFileError(ValueError):
    """Its message completes a sentence that starts with the file's name."""


class Limits(NamedTuple):
    """The limits that were given to `load_mesh`."""

    max_faces: int
    max_bytes: int

    def check_faces(self, count: int) -> None:
        """Raise if `count` faces are too many."""
        _check_limit(count, self.max_faces, "faces")

    def check_bytes(self, count: int) -> None:
        """Raise if `count` bytes are too many."""
        _check_limit(count, self.max_bytes, "bytes")


def damaged(sign: str) -> UnusableFileError:
    """The error for a file that breaks its format's rules, in the way that `sign` says."""
    return UnusableFileError(f"is cut off or damaged: {sign}. Copy or export it again.")


def no_faces() -> UnusableFileError:
    """The error for a file that has only points or lines."""
    return UnusableFileError(
        "has points but no faces: it is a point cloud, or is cut off before its faces. Distances need a surface, "
        "so mesh a point cloud first."
    )


def wrong_format(name: str) -> UnusableFileError:
    """The error for a file that is not in the format that its suffix names."""
    return UnusableFileError(f"does not start as {name} does. It is in another format, or is text in UTF-16.")


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise UnusableFileError(
            f"has {count:,} {unit}, over the limit of {limit:,}. Simplify the mesh, or raise `max_{unit}`."
        )
