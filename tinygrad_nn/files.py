"""Writing a file so that readers find the old one or the new one, never a part of either."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, content: bytes) -> None:
    """Write beside the file, then rename. A link stays a link, and permissions carry over."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "no such folder", str(target.parent))
    # A rename would replace what a plain write refuses or respects.
    if replacing := target.exists():
        if not target.is_file():
            raise OSError(f"{path} is a folder or a device, not a regular file")
        if not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "the file is read-only", str(path))
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if replacing:
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
