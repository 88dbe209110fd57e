"""Check and write the files that ``--out`` and other output flags name."""

import glob
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from pyg_rec._extras import missing_extra
from pyg_rec._launch import launched_rank
from pyg_rec.cli.startup import import_libraries
from pyg_rec.storage.atomic import check_output_path

if TYPE_CHECKING:
    from pyg_rec.serving import Recommender


def check_out(out: Path | None, *inputs: str | Path | None) -> None:
    """Refuse a bad ``--out`` at the start, and not after an hour of work."""
    if out is None or launched_rank():  # The folder need only be on rank 0's machine.
        return
    check_output_path(out)
    check_not_read("--out", out, *inputs)


def check_not_read(flag: str, out: Path | None, *inputs: str | Path | None) -> None:
    files = (file for source in inputs if source is not None for file in _files_of(source))
    if out is not None and any(_is_same(out.expanduser(), file) for file in files):
        raise ValueError(
            f"{flag} {str(out)!r} is a file that this command reads; name another file"
        )


def _files_of(source: str | Path) -> list[Path]:
    path = Path(source).expanduser()
    if (path / "train.txt").is_file():
        return [file for file in (path / "train.txt", path / "test.txt") if file.exists()]
    if path.is_file() or not (path.is_dir() or glob.escape(str(source)) != str(source)):
        return [path]
    import_libraries(pyg=False)
    from pyg_rec.data.reading.files import list_files

    return list_files(path)


def _is_same(first: Path, second: Path) -> bool:
    """A disk may ignore letter case, and a checkpoint may not exist yet."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def check_table_out(out: Path | None, *inputs: Path | None) -> None:
    check_out(out, *inputs)
    suffix = ".csv" if out is None else out.suffix.lower()
    if suffix not in (".csv", ".parquet", ".xlsx"):
        raise ValueError(f"--out must end in .csv, .parquet or .xlsx, got {str(out)!r}")
    if suffix == ".xlsx" and find_spec("openpyxl") is None:
        raise missing_extra("excel", "an .xlsx file")


def save_model(model: "Recommender", out: Path) -> None:
    """Save the model, to a temporary folder if ``out`` has become unwritable during training."""
    try:
        model.save(out)
    except OSError as error:
        spare = Path(mkdtemp(prefix="pyg-rec-"), out.name)
        try:
            model.save(spare)
        except OSError:
            spare.parent.rmdir()
            raise error from None
        raise OSError(f"{error}; the model was saved as {str(spare)!r} instead") from error
