"""Where a published dataset's files live, and how they get there intact."""

import hashlib
import os
import shutil
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen
from zipfile import BadZipFile, ZipFile

from pyg_rec.storage.atomic import draft_folder

Folder = str | os.PathLike[str]
TIMEOUT_SECONDS = 30.0
GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Source:
    """The files of one dataset.

    ``url`` is a web folder that holds them, or a zip archive that holds them under ``name``.
    The files of a source that is not ``stable`` may be replaced by their publisher.
    """

    name: str
    url: str
    sha256: Mapping[str, str]
    stable: bool = True

    @property
    def is_archive(self) -> bool:
        return self.url.endswith(".zip")


def default_root() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("PYG_REC_DATA") or cache / "pyg_rec")


def fetch(source: Source, root: Folder | None) -> Path:
    """The folder ``<root>/<name>/raw``, with every file present and verified."""
    raw = Path(default_root() if root is None else root).expanduser() / source.name / "raw"
    missing = [name for name in source.sha256 if not (raw / name).exists()]
    if missing:
        try:
            _download(source, missing, raw)
        except (OSError, HTTPException, BadZipFile, EOFError, KeyError, zlib.error) as error:
            advice = _manual_download_advice(source, missing, raw)
            raise OSError(f"could not download {source.name} ({error}). {advice}") from error
    for name, expected in source.sha256.items():
        if (found := _sha256(raw / name)) == expected:
            continue
        problem = f"{raw / name} has the sha256 checksum {found}, not {expected}"
        if source.stable:
            raise ValueError(
                f"{problem}, so it is damaged or a different file; delete it to download it again"
            )
        warnings.warn(
            f"{problem}. It may be a newer edition, so results may differ from published ones",
            stacklevel=3,
        )
    return raw


def _download(source: Source, names: list[str], raw: Path) -> None:
    raw.mkdir(parents=True, exist_ok=True)
    # Staged on the same file system, so that a file appears whole or not at all.
    with draft_folder(raw) as staging:
        if source.is_archive:
            _save(source.url, staging / "archive.zip")
            with ZipFile(staging / "archive.zip") as archive:
                for name in names:
                    (staging / name).write_bytes(archive.read(f"{source.name}/{name}"))
        else:
            for name in names:
                _save(f"{source.url}/{name}", staging / name)
        for name in names:
            if source.stable and _sha256(staging / name) != source.sha256[name]:
                raise OSError(f"{name} arrived with the wrong sha256 checksum")
        for name in names:
            (staging / name).replace(raw / name)


def _save(url: str, path: Path) -> None:
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        shutil.copyfileobj(response, file)


def _manual_download_advice(source: Source, names: list[str], raw: Path) -> str:
    """The publisher's site may be what is broken, so the advice also covers mirrors."""
    if source.is_archive:
        usual = f"Download {source.url} and put its {', '.join(names)} in {raw}"
    else:
        usual = "Save " + " and ".join(f"{source.url}/{name} as {raw / name}" for name in names)
    checksums = ", ".join(f"{name} {source.sha256[name]}" for name in names)
    return (
        f"{usual}. If that site is down, a copy from any mirror or another machine works too, "
        f"since each file is checked against its sha256 checksum: {checksums}"
    )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
