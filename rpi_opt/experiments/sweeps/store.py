"""Finished runs on disk: one JSON file for each unit of work, named by its fingerprint."""

import json
import os
from pathlib import Path
from typing import Any

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError

FORMAT_VERSION = 1

Record = dict[str, Any]
"""One seed's run: ``seconds``, and either ``output``, as from `plain_output`, or ``error``."""


def make_folder(path: str | os.PathLike[str]) -> Path:
    """Create the folder `path` if it is missing, and return it."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {path} as a folder: {error.strerror}.") from error
    return Path(path)


class Store:
    """A folder of finished runs, which any number of sweeps may share."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = make_folder(folder)

    def load(self, key: str) -> list[Record] | None:
        """Return the records saved under `key`, or None if there are none."""
        path = self.folder / f"{key}.json"
        if not path.exists():
            return None
        try:
            saved = json.loads(path.read_bytes())
            version, records = saved["format_version"], saved["records"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a stored run. Delete it to run it again.") from error
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads version "
                f"{FORMAT_VERSION}. Delete it to run it again."
            )
        return records

    def save(self, key: str, labels: dict[str, Any], records: list[Record]) -> None:
        """Save `records` under `key`. The labels are only for whoever opens the file."""
        saved = {"format_version": FORMAT_VERSION, "labels": labels, "records": records}
        with atomic_path(self.folder / f"{key}.json") as scratch:
            scratch.write_text(json.dumps(saved), encoding="utf-8")
