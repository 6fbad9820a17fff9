"""Finished runs on disk: one JSON file for each unit of work, named by its fingerprint."""

import functools
import json
import os
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.fingerprint import fingerprint
from rpi_opt.experiments.sweeps.inputs import OUTPUT, PACKAGE, Inputs, digest, is_users_file
from rpi_opt.experiments.sweeps.outputs import Record
from rpi_opt.experiments.sweeps.plan import Choices, Unit
from rpi_opt.mdps.formats.packing import label_from_json, label_to_json

FORMAT_VERSION = 1


class Store:
    """One sweep's runs, in a folder that any number of sweeps may share.

    A unit's file is named by what is in memory, and lists the files that its runs read.
    """

    def __init__(
        self, folder: str | os.PathLike[str], code: object, fixed: dict[str, Any], choices: Choices
    ) -> None:
        self.folder = Path(os.path.abspath(folder))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {folder} as a folder: {error.strerror}.") from error
        files: set[str] = set()
        self.shared = fingerprint((code, sorted(fixed.items()), _local_installs()), files)
        # Units are known by the values of their settings, so labels and grids are free to change.
        self.digests = [
            {label: fingerprint((name, value), files) for label, value in values.items()}
            for name, values in choices.items()
        ]
        # Compiled libraries such as HDF5 open files unseen, so a file that is named counts as read.
        for value in (v for values in (fixed, *choices.values()) for v in values.values()):
            if isinstance(value, str | Path) and str(value).strip("./") and os.path.isdir(value):
                files.update(str(file) for file in Path(value).rglob("[!.]*") if file.is_file())
        paths = (os.path.abspath(f) for f in files if is_users_file(f) and not f.endswith(".py"))
        self.named = {p: digest(p) for p in paths if self.folder not in Path(p).parents}
        # A copy of a project must not be judged by the original's files.
        self.place = [os.getcwd(), sys.path[0]]
        self.read: set[tuple[str, str]] = set()
        self.edited: set[str] = set()
        self._digest = functools.cache(digest)

    def load(self, unit: Unit) -> list[Record] | None:
        """Return the records of `unit`, or None if it has none that still hold."""
        if not (path := self._path(unit)).exists():
            return None
        try:
            saved = json.loads(path.read_bytes())
            if saved["format_version"] != FORMAT_VERSION:
                raise ValueError(f"it has format version {saved['format_version']}")
            edited = {file for file, old in saved["inputs"].items() if self._digest(file) != old}
            self.edited |= edited
            if edited or (saved["inputs"].keys() != {PACKAGE} and saved["place"] != self.place):
                return None
            return [each | {"output": label_from_json(each["output"])} for each in saved["records"]]
        except (ValueError, KeyError, TypeError) as error:
            message = f"{path} is not a stored run ({error}). Delete it to run it again."
            raise InputError(message) from error

    def save(self, unit: Unit, records: list[Record], inputs: Inputs) -> None:
        """Save the records of `unit`. Its labels are only for whoever opens the file."""
        self.named |= {path: OUTPUT for path in self.named if inputs.get(path) == OUTPUT}
        inputs = {path: found for path, found in (self.named | inputs).items() if found != OUTPUT}
        self.read.update(inputs.items())
        saved = {"format_version": FORMAT_VERSION, **unit._asdict(), "records": records}
        text = json.dumps(saved | {"inputs": inputs, "place": self.place}, default=label_to_json)
        with atomic_path(self._path(unit)) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def _path(self, unit: Unit) -> Path:
        settings = sorted(map(dict.__getitem__, self.digests, unit.labels))
        return self.folder / f"{fingerprint((self.shared, settings, unit.seeds))}.json"


def _local_installs() -> set[str | None]:
    """What pip has installed from a folder or a repository, where an edit keeps the version."""
    local = (each for each in metadata.distributions() if each.read_text("direct_url.json"))
    return {each.read_text("RECORD") for each in local if each.read_text("INSTALLER") != "conda"}
