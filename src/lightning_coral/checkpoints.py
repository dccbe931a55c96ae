"""Finding the checkpoint that a user names."""

from pathlib import Path

from lightning_coral.files import StrPath, nearest_folder

_USUAL_PLACES = ("*.ckpt", "checkpoints/*.ckpt", "*/checkpoints/*.ckpt", "*/*/checkpoints/*.ckpt")


def existing_checkpoint(path: StrPath) -> Path:
    """The path of a file, or an error that lists the checkpoints near it."""
    path = Path(path).expanduser()
    if not path.is_file():
        folder = nearest_folder(path)
        found = sorted(str(file) for pattern in _USUAL_PLACES for file in folder.glob(pattern))
        raise FileNotFoundError(f"There is no checkpoint at {path}. Found below {folder}: {found[-10:]}.")
    return path
