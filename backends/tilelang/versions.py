"""Which versions of TileLang work. They are told from the metadata, since importing a wrong one can end the process."""

from functools import cache

from dslc.errors import ToolchainError

OLDEST, NEWEST_TRIED = "0.1.9", "0.1.16"
WORKING = f"TileLang {OLDEST} to {NEWEST_TRIED} are known to work: pip install 'tilelang>={OLDEST},<={NEWEST_TRIED}'"
MISSING = "the tilelang backend needs TileLang: pip install tilelang"


@cache
def tilelang_version() -> str:
    """Raises ToolchainError unless that version can work here."""
    from importlib import metadata  # slow to import, and printing does without

    from packaging.version import Version

    try:
        version, ffi = metadata.version("tilelang"), metadata.version("apache-tvm-ffi")
    except metadata.PackageNotFoundError as error:
        raise ToolchainError(f"{MISSING} ({error})") from None
    if Version(version) < Version(OLDEST):
        raise ToolchainError(f"TileLang {version} is too old. {WORKING}")
    # Before 0.1.12, TileLang's metadata admits later versions of apache-tvm-ffi, and so pip installs one.
    if Version(version) < Version("0.1.12") <= Version(ffi):
        raise ToolchainError(
            f"TileLang {version} cannot load beside apache-tvm-ffi {ffi}: "
            f"pip install 'apache-tvm-ffi<0.1.12', or 'tilelang>=0.1.12,<={NEWEST_TRIED}'"
        )
    return version


def is_tried(version: str) -> bool:
    """A later version is not refused, but TileLang's interface changes too often to count on it."""
    from packaging.version import Version

    return Version(version).release <= Version(NEWEST_TRIED).release
