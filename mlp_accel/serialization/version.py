"""The format version that model files and pickles share."""

from mlp_accel.errors import InputError

FORMAT_VERSION = 2


def check_format_version(version: int, source: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, which is newer than this mlp_accel reads "
            f"({FORMAT_VERSION}); upgrade mlp_accel"
        )
