"""Install each package here as a distribution of its own, in a temporary folder, and test it.

The environment needs their dependencies, and is left as it was. Arguments go to pytest.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*command: str | Path, site: Path) -> None:
    """Silent on success, so that an earlier test run's summary stays the last one."""
    done = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=site.parent,
        env=os.environ
        | {"PYTHONPATH": str(site), "STEPWELL_CACHE_DIR": str(site.parent / "cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout)


with tempfile.TemporaryDirectory() as scratch:
    site, leftovers = Path(scratch, "site"), shutil.ignore_patterns("build", "*.egg-info")
    # Copies, as building leaves files in the source folder.
    packages = [
        shutil.copytree(project.parent, Path(scratch, project.parent.name), ignore=leftovers)
        for project in sorted(Path(__file__).parent.glob("*/pyproject.toml"))
    ]
    run("pip", "install", "--no-deps", "--no-build-isolation", "-t", site, *packages, site=site)
    run("pytest", *(package / "tests" for package in packages), *sys.argv[1:], site=site)
print("The example plugins work:", ", ".join(package.name for package in packages))
