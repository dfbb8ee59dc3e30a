"""`refnx golden`, killed outright or racing another, leaves one golden, whole."""

import hashlib
import multiprocessing
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import refnx
from refnx import RefnxError
from refnx.cli import main
from refnx.storage.atomic import PENDING, AtomicFolder
from tests.support.models import f32, model_of

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
# The samples before and after. With none before, the folder is empty; with None, it is absent.
CASES = [(1, 1), (3, 2), (2, 3), (1, 2), (2, 1), (0, 1), (0, 2), (None, 2)]
CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [helper.make_node("Exp", "x", "e"), helper.make_node("Add", "xe", "y")]
    onnx.save(model_of(nodes, {"x": f32(0, 0)}), "m.onnx")
    for n in range(6):
        np.save(f"{n}.npy", f32(n, 1))


def command(out, first, count):
    files = [f"{n}.npy" for n in range(first, first + count)]
    return ["golden", "--model", "m.onnx", "--keep", "all", "--out", out, "--inputs", *files]


def tree(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def verified(folder):
    """The digest, or None if there is no golden."""
    try:
        result = refnx.verify(folder)
    except RefnxError as error:
        if "no such folder" in str(error) or "it has no manifest.json" in str(error):
            return None
        raise
    assert result.problems == []
    return result.digest


def kill(arguments, step, delay=None):
    """Kill the command at a step: a call that opens, makes, moves or removes a file or folder.

    With a delay in seconds, the command runs on until the signal comes. If it has fewer steps, it
    is killed at its end, and the result is their names.
    """
    ours, theirs = multiprocessing.Pipe()

    def run():
        steps = []

        def at_each(event, details):
            if event in CHANGES or (event == "open" and ".py" not in str(details[0])):
                if len(steps) == step:
                    theirs.send(None)
                    if delay is None:
                        signal.pause()
                steps.append(event)

        sys.addaudithook(at_each)
        assert main(arguments) == 0
        theirs.send(steps)
        signal.pause()

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    theirs.close()
    steps = ours.recv()
    time.sleep(delay or 0)
    child.kill()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    return steps


class Replacement:
    def __init__(self, before, after):
        self.arguments = command("out/g", 3, after)
        Path("old").mkdir()
        if before:
            assert main(command("old/g", 0, before)) == 0
        elif before == 0:
            Path("old/g").mkdir()
        assert main(command("new/g", 3, after)) == 0
        self.states = {verified("old/g"): "old", verified("new/g"): "new"}
        shutil.copytree("old", "out")
        self.steps = kill(self.arguments, None)

    def killed_at(self, step, delay=None):
        """Which golden is there afterwards. The next run must leave no trace of the killed one."""
        shutil.rmtree("out")
        shutil.copytree("old", "out")
        kill(self.arguments, step, delay)
        state = self.states[verified("out/g")]
        assert main(self.arguments) == 0
        assert tree("out") == tree("new")
        return state


@pytest.mark.parametrize("samples", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_at_fifty_random_moments(samples):
    replacement, rng = Replacement(samples, samples), random.Random(0)
    # One more comes at the very start, so that the old golden is seen however busy the machine is.
    moments = [(rng.randrange(len(replacement.steps)), rng.uniform(0, 5e-4)) for _ in range(50)]
    assert {replacement.killed_at(*moment) for moment in [(0, None), *moments]} == {"old", "new"}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
def test_before_each_move_and_removal(case):
    replacement = Replacement(*case)
    steps = [step for step, name in enumerate(replacement.steps) if name in CHANGES[1:]]
    states = list(map(replacement.killed_at, steps))
    assert (states[0], states[-1]) == ("old", "new")
    assert states == sorted(states, reverse=True)


def test_a_living_writer_s_files_are_not_taken_for_leftovers():
    with AtomicFolder(Path("g"), replaces=lambda folder: ()) as living:
        living.write(Path("notes.txt"), b"mine")
        subprocess.run([sys.executable, "-m", "refnx", *command("g", 0, 1)], check=True)
        living.publish()
    assert Path("g/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("before", [None, 0, 1])
def test_racing_writers_leave_one_whole_golden(before):
    context, counts = multiprocessing.get_context("fork"), [1, 2, 1, 3]
    for first, count in enumerate(counts):
        assert main(command(f"alone{first}/g", first, count)) == 0
    together = context.Barrier(len(counts), timeout=60)

    def write(first, count):
        publish = AtomicFolder.publish
        AtomicFolder.publish = lambda self: (together.wait(), publish(self))
        sys.exit(main(command("out/g", first, count)))

    for _ in range(3):
        Path("out" if before is None else "out/g").mkdir(parents=True)
        if before:
            assert main(command("out/g", 5, before)) == 0
        writers = [context.Process(target=write, args=pair) for pair in enumerate(counts)]
        for step in ("start", "join"):
            for writer in writers:
                getattr(writer, step)()
        assert [writer.exitcode for writer in writers] == [0] * len(counts)
        assert tree("out") in [tree(f"alone{first}") for first in range(len(counts))]
        shutil.rmtree("out")


def test_a_half_published_folder_is_read_and_then_finished():
    """The layout is spelled out, since released versions leave it."""
    for out, first in (("g", 0), ("new", 1), ("last", 2)):
        main(command(out, first, 1))
    obsolete = "".join(f"{path.name}\n" for path in Path("g").glob("*.npy"))
    shutil.copytree("new", "g/.refnx-pending")
    Path("g/.refnx-pending/.obsolete").write_text(obsolete)
    moved = next(Path("g/.refnx-pending").glob("*.npy"))
    moved.rename(Path("g", moved.name))
    hidden = Path("g", f".refnx-partial-{hashlib.sha256(b'.').hexdigest()[:8]}-{'0' * 12}")
    hidden.mkdir()
    (hidden / "lock").touch()
    assert verified("g") == verified("new")
    assert main(command("g", 2, 1)) == 0
    assert tree("g") == tree("last")


def test_pending_moves_from_elsewhere_touch_only_a_golden_s_files():
    main(command("g", 0, 1))
    Path("g", PENDING).mkdir()
    Path("g", PENDING, ".obsolete").write_text("../m.onnx\n")
    before = tree(".")
    assert main(command("g", 1, 1)) == 2
    assert tree(".") == before
