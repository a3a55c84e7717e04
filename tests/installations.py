"""Install the package as users would, outside the checkout, and run the README's quick start.

Usage: python -m tests.installations [python ...]

Each interpreter gets two new environments without any extra: a wheel with the newest dependencies,
in a place that cannot be written; and a git URL, with the oldest ones. Between them they hold both
ends of the range of numba, and the older one runs the tests of what depends on its private parts.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The release series that each environment gets. pyproject.toml allows these and those between.
TESTED = {
    "git": {"numba": "0.63", "llvmlite": "0.46"},
    "wheel": {"numba": "0.68", "llvmlite": "0.50"},
}
CODE, OUTPUT = re.search(
    r"```python\n(.*?)```.*?```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL
).groups()
WITHOUT_EXTRAS = """
import sys
from symfit_core import *
import symfit_core as sf

assert sf.__file__.startswith(sys.prefix)
data = {"x": [1, 2, 3, 4, 5], "y": [5.1, 3.0, 1.9, 1.1, 0.7]}
fit = sf.fit(sf.ODE({"A": "-k*A"}, {"A": "a"}, "x", "y ~ A"), data)
fit.save("fit.json")
assert sf.load("fit.json").params == fit.params
found = sf.curve_fit(lambda x, a, b: a * b**x, data["x"], data["y"])[0]
assert abs(found[0] - fit.params["a"]) < 1e-6
assert "njit" in sf.Model("y ~ a*x", "a").source() and sf.Model("y ~ a*x", "a").jacobian
needs = {"plot": fit.plot, "frames": fit.to_frame, "lm": lambda: sf.lm("y ~ C(x)", data)}
for extra, call in (needs | {"sklearn": lambda: sf.Regressor}).items():
    try:
        call()
    except ImportError as error:
        assert f'pip install ".[{extra}]"' in str(error), error
    else:
        sys.exit(f"{extra} was not missed")
"""


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))[:200]} failed:\n{done.stdout}\n{done.stderr}")
    return done.stdout


def dependencies():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def oldest():
    return [one.replace(">=", "==") for one in dependencies()]


def make_read_only(package):
    """Even for the superuser, who ignores permissions: a file stands where the caches would go."""
    for folder in {path.parent for path in package.rglob("*.py")}:
        run("rm", "-r", folder / "__pycache__")
        (folder / "__pycache__").touch()
    run("chmod", "-R", "a-w", package)


def check(python, folder):
    source, caches = folder / "source", shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "symfit_core", source / "symfit_core", ignore=caches)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for command in ("init", "add .", "-c user.name=test -c user.email= commit -m test"):
        run("git", *command.split(), cwd=source)
    url = f"git+{source.as_uri()}"
    for name in ("wheel", "git"):
        run(python, "-m", "venv", folder / name)
        own = folder / name / "bin" / "python"
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        pins = [f"{package}=={series}.*" for package, series in TESTED[name].items()]
        if name == "wheel":
            run(own, "-m", "pip", "wheel", "--no-deps", "-w", folder, source)
            run(own, "-m", "pip", "install", *folder.glob("*.whl"), *pins)
            make_read_only(next((folder / name).glob("lib/*/site-packages/symfit_core")))
            environment["HOME"] = os.devnull
        else:
            run(own, "-m", "pip", "install", url, *oldest(), *pins)
        printed = run(own, "-c", CODE + WITHOUT_EXTRAS, cwd=folder, env=environment)
        if OUTPUT not in printed:
            sys.exit(f"The quick start printed:\n{printed}")
        if name == "git":
            run(own, "-m", "pip", "install", "pytest")
            tests = shutil.copy(ROOT / "tests" / "solvers" / "test_compiled_code.py", folder)
            run(own, "-m", "pytest", "-q", tests, cwd=folder, env=environment)
        print(run(own, "-V").strip(), "from", name, "works", flush=True)


if __name__ == "__main__":
    for interpreter in sys.argv[1:] or [sys.executable]:
        with tempfile.TemporaryDirectory() as place:
            check(interpreter, Path(place))
