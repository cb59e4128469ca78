"""Owner-only permissions for the files of a store, independent of the umask and the parent directory."""

import stat
from contextlib import suppress
from pathlib import Path

PRIVATE_FILE_MODE = 0o600
PRIVATE_DIRECTORY_MODE = 0o700


def restrict_permissions(*paths: Path) -> None:
    """Make each of `paths` owner-only if all users can access it.

    A path that only its group can access was shared deliberately, and is left unchanged. So is one that is
    missing or that another user owns.
    """
    for path in paths:
        with suppress(OSError):
            if (mode := path.stat().st_mode) & stat.S_IRWXO:
                path.chmod(mode & stat.S_IRWXU)
