import subprocess
import sys

import pytest

from tests.harness import releases

PACKAGES = "tallyhook, tallyhook_ingress, tallyhook_workers, tallyhook_shared"


@releases.ALL
def test_every_package_comes_from_the_release_even_in_todays_folder(release):
    program = f"import {PACKAGES}\nfor package in ({PACKAGES}): print(package.__file__)"
    files = subprocess.check_output(
        [sys.executable, "-c", program], env=release.environment(), cwd=releases.ROOT, text=True
    )
    assert [file.startswith(str(release.folder())) for file in files.splitlines()] == [True] * 4


def test_a_history_without_the_release_skips_and_says_what_to_do():
    with pytest.raises(pytest.skip.Exception, match="git fetch --unshallow"):
        releases.LAST._replace(commit="f" * 40).folder()
