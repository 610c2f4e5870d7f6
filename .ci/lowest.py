"""Run part of the tests with each dependency at the lower bound that pyproject.toml declares.

    python3 .ci/lowest.py install FOLDER            make such an environment in FOLDER
    python3 .ci/lowest.py test FOLDER [ARGUMENTS]   run the subset there, or pytest with ARGUMENTS

Use the oldest supported Python: old releases have no wheels for newer ones.
"""

import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The tests that lean most on other libraries. Those of inference/ build tiny models of their own.
FOLDERS = """
    analysis cli compat evaluation filters index inference pipeline postprocessors released
    rewriting stores support tracing
"""
RUNS = [
    ["-m", "not models", *(f"tests/{folder}" for folder in FOLDERS.split())],
    ["-m", "models", "-k", "stock_scores", "tests/postprocessors"],  # one real cross-encoder
]


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def constraints():
    """What we declare is at its lower bound; the rest is no newer than constraints.txt says."""
    pins = re.findall(r"^([\w.-]+)==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pinned = {canonical(name): version for name, version in pins}
    versions = {name: f"<={version}" for name, version in pinned.items()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
        for name, lowest in re.findall(r"([\w.-]+)>=([\w.]+)", " ".join(requirements)):
            versions[canonical(name)] = f"=={lowest}"
    # A second torch would be a download of gigabytes.
    versions["torch"] = f"=={pinned['torch']}"
    return "".join(f"{name}{version}\n" for name, version in versions.items())


def install(folder):
    venv.create(folder, symlinks=True, with_pip=True)
    file = folder / "constraints.txt"
    file.write_text(constraints())
    pip = ["pip", "install", "--no-compile", "--only-binary=:all:", "--constraint", file]
    run(folder, *pip, "--upgrade", "pip")
    run(folder, *pip, "--editable", ".[all]", "--group", "test")


def run(folder, *module_and_arguments):
    command = [folder / "bin/python", "-m", *module_and_arguments]
    if code := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(code)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install", folder]:
            install(Path(folder).resolve())
        case ["test", folder, *arguments]:
            os.environ["HYBRID_RERANK_TEST_LOWEST"] = "1"  # the `dev` group's stores are not here
            for selection in [arguments] if arguments else RUNS:
                run(Path(folder).resolve(), "pytest", *selection)
        case _:
            sys.exit(__doc__)
