"""Finished runs on disk: one JSON file for each unit of work, named by its fingerprint."""

import json
import os
from pathlib import Path

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.fingerprint import fingerprint
from rpi_opt.experiments.sweeps.outputs import Record
from rpi_opt.experiments.sweeps.plan import Choices, Unit

FORMAT_VERSION = 1


class Store:
    """One sweep's runs, in a folder that any number of sweeps may share."""

    def __init__(self, folder: str | os.PathLike[str], shared: object, choices: Choices) -> None:
        self.folder, self.shared = Path(folder), fingerprint(shared)
        # Units are known by the values of their settings, so labels and grids are free to change.
        self.digests = [
            {label: fingerprint((name, value)) for label, value in values.items()}
            for name, values in choices.items()
        ]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {folder} as a folder: {error.strerror}.") from error

    def load(self, unit: Unit) -> list[Record] | None:
        """Return the records of `unit`, or None if there are none."""
        if not (path := self._path(unit)).exists():
            return None
        try:
            saved = json.loads(path.read_bytes())
            if saved["format_version"] != FORMAT_VERSION:
                raise ValueError(f"it has format version {saved['format_version']}")
            return saved["records"]
        except (ValueError, KeyError, TypeError) as error:
            message = f"{path} is not a stored run ({error}). Delete it to run it again."
            raise InputError(message) from error

    def save(self, unit: Unit, records: list[Record]) -> None:
        """Save the records of `unit`. Its labels are only for whoever opens the file."""
        saved = {"format_version": FORMAT_VERSION, **unit._asdict(), "records": records}
        with atomic_path(self._path(unit)) as scratch:
            scratch.write_text(json.dumps(saved), encoding="utf-8")

    def _path(self, unit: Unit) -> Path:
        settings = sorted(map(dict.__getitem__, self.digests, unit.labels))
        return self.folder / f"{fingerprint((self.shared, settings, unit.seeds))}.json"
