"""The code of earlier releases, from git's history, so that a test can run their processes.

site.run("migrate", env=releases.LAST.environment())
"""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
_SOURCES = (".", "ingress", "workers", "shared")


class Release(NamedTuple):
    version: str
    commit: str
    schema: int

    def folder(self):
        """The release's whole tree, unpacked on first use. The test is skipped if the history lacks the commit."""
        target = ROOT / ".releases" / self.commit[:7]
        if not target.exists():
            archive = subprocess.run(["git", "archive", self.commit], cwd=ROOT, capture_output=True)
            if archive.returncode:
                pytest.skip(f"git's history here lacks {self.version}, {self.commit[:7]}: run `git fetch --unshallow`")
            target.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                draft = Path(scratch, "tree")
                draft.mkdir()
                subprocess.run(["tar", "-x", "-C", draft], input=archive.stdout, check=True)
                with suppress(OSError):  # another test process was quicker
                    draft.rename(target)
        return target.resolve(strict=True)

    def environment(self):
        """The variables to add, so that `python -m tallyhook` and its child processes run this release."""
        return {
            "PYTHONPATH": ":".join(str(self.folder() / source) for source in _SOURCES),
            "PYTHONSAFEPATH": "1",  # or today's code in the working folder would come first
        }


FIRST = Release("0.1.0", "2e635ed31c49b47ec6a2638071d8afecade1703a", 4)
LAST = Release("0.2.0", "095d18070f17386ad63ae2ec1ca5ec3ee458c829", 5)  # the only one that may serve beside today's
ALL = pytest.mark.parametrize("release", [FIRST, LAST], ids=lambda release: release.version)
