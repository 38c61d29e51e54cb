"""Follow docs/plugins.md: write each titled block to its file, and run each `$` command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "plugins.md"
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def run(words, folder, site):
    if words[:3] == ["pip", "install", "-e"]:
        words = ["pip", "install", "--no-deps", "--no-build-isolation", "--target", site, "."]
    # The folder comes first, so that edits take effect as they do in an editable install.
    paths = os.pathsep.join([str(folder), str(site)])
    return subprocess.run(
        [sys.executable, "-B", "-m", *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_every_step_works_as_written(tmp_path):
    # The package may be made inside another project, such as a clone of Stepwell.
    (tmp_path / "pyproject.toml").write_text('[tool.pytest.ini_options]\ntestpaths = ["tests"]\n')
    (tmp_path / "conftest.py").write_text("import what_only_the_outer_project_installs\n")
    folder = tmp_path
    for language, title, text in BLOCK.findall(PAGE.read_text("utf-8")):
        if title:
            (folder / title).write_text(text, "utf-8")
            continue
        assert language == "console", f"this block is neither a file nor commands:\n{text}"
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            words = shlex.split(command)
            if words[0] == "cd":
                folder /= words[1]
                continue
            done = run(words, folder, tmp_path / "site")
            assert done.returncode == any(line.startswith("error:") for line in shown), done.stdout
            for line in shown:
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(f"^{pattern}$", done.stdout, re.MULTILINE), (line, done.stdout)
