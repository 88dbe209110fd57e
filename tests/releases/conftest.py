import io
import subprocess
import warnings
import zipfile
from pathlib import Path

import pytest

# The commit of each release. Add a line when a release is made, and never remove one.
RELEASES = [
    "d3b56e0",  # 0.1.0
]


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A folder with the files of a released commit."""
    command = "git", "archive", "--format=zip", request.param
    try:
        archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    except (OSError, subprocess.CalledProcessError):
        problem = (
            f"release {request.param} was not checked, because git cannot read that commit here. "
            "Use a full clone, or run `git fetch --unshallow` in a shallow one."
        )
        if request.config.getoption("--slow"):
            pytest.fail(problem, pytrace=False)
        warnings.warn(problem, stacklevel=1)  # `make test` must also work in a source archive.
        pytest.skip(problem)
    folder = tmp_path_factory.mktemp(request.param)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return folder
