"""Each way to install, into a fresh environment, used from another folder."""

import email
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [line for name in ("gates", "reports") for line in PROJECT["optional-dependencies"][name]]
GOLDENS = sorted(path.name for path in (ROOT / "goldens").iterdir())
SMALL = ("--model", "resblock", "--dim", "H=8", "--dim", "W=8")
# With its cache, pip could reuse a wheel that it built with other tools.
BUILD = ("wheel", "--no-deps", "--no-cache-dir")
# The optimiser takes most of an installation's time, and the wheel's test covers it.
UNOPTIMISED = {"SKBUILD_CMAKE_BUILD_TYPE": "Debug"}
GATES = """
import pytest
from refnx.testing import gate

def test_right():
    gate("matmul", lambda a, b: a @ b, examples=3)

def test_wrong():
    with pytest.raises(AssertionError):
        gate("silu", lambda x: x + 1, examples=3)
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or not (ROOT / ".git").exists(), reason="needs a clone, on Linux"
    ),
]


def run(*command, cwd, status=0, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("REFNX_", "PYTHONPATH"))}
    # Unoptimised, the library builds several times sooner.
    environment = inherited | {"SKBUILD_CMAKE_BUILD_TYPE": "Debug"} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def pip(*arguments, **options):
    return run(sys.executable, "-m", "pip", *arguments, **options)


class Installation:
    def __init__(self, folder, *requirements, **variables):
        self.folder, self.bin = folder, folder / "env" / "bin"
        venv.create(folder / "env", symlinks=True)
        command = ("--python", self.bin / "python", "install", "--no-compile", *requirements)
        pip(*command, cwd=folder, **variables)

    def refnx(self, *arguments, status=0):
        return run(self.bin / "refnx", *arguments, cwd=self.folder, status=status)

    def assert_works(self, runner="fast"):
        """Returns what `golden` said on standard error."""
        written = self.refnx("golden", *SMALL)
        committed = json.loads((ROOT / "goldens/resblock-exact/manifest.json").read_text())
        assert written.stdout.split()[-1] == committed["digest"]
        self.refnx("verify", "resblock.golden")
        self.refnx("run", *SMALL, "--on", runner, "--keep", "all", "--out", "dump")
        self.refnx("audit", "--model", "resblock", "--outputs", "dump", "--html", "report.html")
        assert "conv1" in (self.folder / "report.html").read_text()
        (self.folder / "test_gates.py").write_text(GATES)
        assert "2 passed" in run(self.bin / "pytest", "test_gates.py", cwd=self.folder).stdout
        return written.stderr

    def assert_verifies(self, goldens):
        script = "import sys, refnx; assert all(map(refnx.verify, sys.argv[1:]))"
        run(self.bin / "python", "-c", script, *(goldens / n for n in GOLDENS), cwd=self.folder)


def with_extras(url):
    return f"refnx-onnx[gates,reports] @ {url}"


@pytest.fixture(scope="module")
def sources():
    """What git holds, or would."""
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    return {name for name in listed.stdout.splitlines() if (ROOT / name).is_file()}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    script = "import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", script, folder, cwd=ROOT)
    return next(folder.glob("*.tar.gz"))


def wheel_of(sdist, folder, **options):
    pip(*BUILD, sdist, cwd=folder, **options)
    return next(folder.glob("*.whl"))


def packaged(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    return {name for name in names if ".dist-info/" not in name and not name.endswith("/")}


def python_half(sources):
    return {name for name in sources if name.startswith(("refnx/", "softfloat/"))}


def assert_describes_the_project(metadata):
    fields = email.message_from_bytes(metadata)
    assert fields["License-Expression"] == "Apache-2.0"
    assert fields["License-File"] == "LICENSE"
    assert fields["Author"] == "The refnx authors"
    assert fields["Keywords"].split(",") == PROJECT["keywords"]
    assert fields.get_all("Classifier") == PROJECT["classifiers"]


def test_the_sdist_holds_the_sources_and_nothing_else(sdist, sources):
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
        top = sdist.name.removesuffix(".tar.gz")
        assert_describes_the_project(archive.extractfile(f"{top}/PKG-INFO").read())
    assert names == sources | {"PKG-INFO"}


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return wheel_of(sdist, tmp_path_factory.mktemp("wheel"))


def test_a_wheel_with_the_oldest_dependencies(wheel, sources, tmp_path):
    assert "-py3-none-linux_" in wheel.name
    assert packaged(wheel) == python_half(sources) | {"refnx/lib/librefnx.so", "refnx/lib/refnx.h"}
    info = zipfile.Path(wheel, f"refnx_onnx-{PROJECT['version']}.dist-info/")
    assert_describes_the_project((info / "METADATA").read_bytes())
    assert (info / "licenses/LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    declared = PROJECT["dependencies"] + EXTRAS
    # Later Pythons have no builds of the oldest versions.
    oldest = [line.replace(">=", "==") for line in declared if sys.version_info < (3, 12)]
    installed = Installation(tmp_path, with_extras(wheel.as_uri()), *oldest)
    assert installed.assert_works() == ""
    installed.assert_verifies(ROOT / "goldens")
    assert "; OpenMP, threads: " in installed.refnx("--version").stdout


def test_a_repaired_wheel_needs_no_compiler_and_runs_beside_pytorch(wheel, tmp_path):
    tools = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    run(sys.executable, "-m", "auditwheel", "repair", "-w", ".", wheel, cwd=tmp_path, PATH=tools)
    repaired = next(tmp_path.glob("*manylinux*.whl"))
    assert any("libgomp" in name for name in packaged(repaired))
    installed = Installation(tmp_path, repaired, PATH=str(tmp_path), CC="")
    installed.refnx("golden", *SMALL)
    # The installation comes first on the path, and this environment lends PyTorch.
    lent = f"import sys; sys.path.append({sysconfig.get_path('purelib')!r})"
    ours = "import refnx; assert refnx.verify('resblock.golden', threads=2)"
    theirs = "import torch; torch.set_num_threads(2); assert torch.ones(999, 999).exp().sum() > 0"
    own = f"assert refnx.__file__.startswith({str(tmp_path)!r})"
    for parts in ([theirs, ours, theirs], [ours, theirs, ours]):
        run(installed.bin / "python", "-c", "\n".join([lent, *parts, own]), cwd=tmp_path)


def test_an_sdist_with_no_openmp(sdist, tmp_path):
    without = {"SKBUILD_CMAKE_DEFINE": "CMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON", "REFNX_WERROR": "1"}
    installed = Installation(tmp_path, with_extras(sdist.as_uri()), **without, **UNOPTIMISED)
    notice = "built without OpenMP, so it computes on one thread\n"
    assert installed.assert_works() == f"refnx: the C library was {notice}"
    assert installed.refnx("--version").stdout.endswith(notice)
    assert installed.refnx("verify", "resblock.golden", "--threads", "1").stderr == ""


def test_a_git_url_and_a_checkout_with_windows_line_ends(sources, tmp_path):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    for name in sources:
        (origin / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, origin / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        run(*git, *command, cwd=origin)
    installed = Installation(tmp_path, f"git+{origin.as_uri()}", *EXTRAS, **UNOPTIMISED)
    assert installed.assert_works() == ""
    run(*git, "clone", "--config", "core.autocrlf=true", origin, clone, cwd=tmp_path)
    assert b"\r\n" in (clone / "README.md").read_bytes()
    installed.assert_verifies(clone / "goldens")


def test_with_no_compiler_and_no_cmake(sdist, sources, tmp_path):
    wheel = wheel_of(sdist, tmp_path, PATH=str(tmp_path), CC="")
    assert wheel.name.endswith("-py3-none-any.whl")
    assert packaged(wheel) == python_half(sources)
    installed = Installation(tmp_path, with_extras(wheel.as_uri()), "onnxruntime")
    (notice,) = installed.assert_works("cpu").splitlines()
    refusal = installed.refnx("run", *SMALL, "--on", "fast", "--out", "fast", status=2).stderr
    listing = installed.refnx("devices").stdout
    for text in (notice, refusal, listing, installed.refnx("--version").stdout):
        assert "no C library" in text
        assert "install a C compiler" in text


def test_a_strict_build_does_not_do_without_the_library(sdist, tmp_path):
    # Only the library's own sources fail, not CMake's tests of the compiler.
    broken = {"CFLAGS": "-Dparallel_for=42"}
    done = pip(*BUILD, sdist, cwd=tmp_path, status=1, REFNX_WERROR="1", **broken)
    assert "parallel_for" in done.stderr
    assert not list(tmp_path.glob("*.whl"))
