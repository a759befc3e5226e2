import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys

import pytest
from driving import wait_for

from mage_tui.recorder.late_provenance import GitProbe, loaded_versions, source_of
from mage_tui.system.pids import KnownProcess

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def repository(folder):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text("print('trained')\n")
    (folder / "model.py").write_text("")
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Begin")
    return git(folder, "rev-parse", "HEAD")


def probed(command, folder):
    probe = GitProbe(command, folder)
    probe.stop(30)
    return probe.commit, probe.dirty


def provenance(cli):
    with cli.only_session() as session:
        return session.info().provenance


@needs_git
def test_a_run_keeps_the_commit_of_its_script_and_not_of_its_folder(cli):
    commit = repository(cli.folder.parent / "project")
    (cli.folder / "other").write_text("")
    assert repository(cli.folder) != commit
    cli("run", "../project/train.py")
    assert (provenance(cli).git_commit, provenance(cli).git_dirty) == (commit, False)


@needs_git
def test_dirty_means_that_the_commit_is_not_what_ran(tmp_path):
    commit = repository(tmp_path)
    (tmp_path / "scratch.py").write_text("")
    assert probed("python train.py", tmp_path) == (commit, False)
    assert probed("python scratch.py", tmp_path) == (commit, True)
    (tmp_path / "model.py").write_text("changed = True")
    assert probed("python -m train", tmp_path) == (commit, True)


@needs_git
def test_the_repository_is_left_as_it_was(tmp_path):
    commit = repository(tmp_path)
    # A plain `git status` would now lock the index, to write the new time into it.
    os.utime(tmp_path / "model.py", (1, 1))
    (tmp_path / ".git" / "index.lock").touch()
    assert probed("python train.py", tmp_path) == (commit, False)
    (tmp_path / ".git" / "index.lock").unlink()
    before = (tmp_path / ".git" / "index").read_bytes()
    probed("python train.py", tmp_path)
    assert (tmp_path / ".git" / "index").read_bytes() == before


@needs_git
def test_without_a_repository_a_commit_or_git_nothing_is_known(tmp_path, monkeypatch):
    assert probed("python train.py", tmp_path) == (None, None)
    git(tmp_path, "init")
    assert probed("python train.py", tmp_path) == (None, None)
    repository(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert probed("python train.py", tmp_path) == (None, None)


def test_a_git_that_hangs_holds_nothing_up_and_is_ended(cli):
    commit = "ab" * 20
    script = (
        f'#!/bin/sh\ncase "$*" in *rev-parse*) echo {commit};; *) echo $$ > {cli.folder}/pid; exec sleep 600;; esac'
    )
    (cli.folder / cli.write("bin/git", script)).chmod(0o755)
    cli.environment["PATH"] = f"{cli.folder / 'bin'}:{cli.environment['PATH']}"
    program = "import os, time\nwhile not os.path.exists('pid'): time.sleep(0.01)\nprint('ran')"
    assert cli("run", cli.write("train.py", program)).stdout == "ran\n"
    assert (provenance(cli).git_commit, provenance(cli).git_dirty) == (commit, None)
    wait_for(lambda: not KnownProcess.of(int((cli.folder / "pid").read_text())).is_alive(), "git to end", 10)


@pytest.mark.parametrize(
    ("command", "place", "script"),
    [
        ("torchrun --nproc-per-node 2 'a b/train.py' --token HIDDEN", "a b", "train.py"),
        ("python -m serve --config 'a b/train.py'", ".", None),
        ("/opt/pyenv/bin/python missing.py", ".", None),
        ("build/app 3", "build", None),
        ("profile_triton() in it's", ".", None),
    ],
)
def test_whose_repository_counts(tmp_path, command, place, script):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b" / "train.py").touch()
    assert source_of(command, tmp_path) == (tmp_path / place, script)


def test_versions_are_of_what_was_imported_and_nothing_is_imported_for_them(cli):
    cli.write("vllm.py", "raise SystemExit('it was loaded')")
    cli.write("jax.py", "__version__ = '0.9 [bold]'")
    program = """
        import importlib.util, sys, triton, jax
        spec = importlib.util.find_spec("vllm")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules["vllm"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["vllm"])
        assert "torch" not in sys.modules
    """
    assert "it was loaded" not in cli("run", cli.write("train.py", program)).stderr
    triton = importlib.metadata.version("triton").partition("+")[0]
    assert dict(provenance(cli).versions) == {
        "python": platform.python_version(),
        "triton": triton,
        "jax": "0.9 [bold]",
    }


def test_a_killed_program_has_told_its_versions(cli):
    cli("run", cli.write("train.py", "import os, torch; os.kill(os.getpid(), 9)"), status=137)
    assert importlib.metadata.version("torch").partition("+")[0] in dict(provenance(cli).versions)["torch"]


def test_libraries_are_known_by_their_files(tmp_path):
    site = tmp_path / "site packages"
    files = [tmp_path / "libcudart.so.12.4.127", site / "nvidia/cu13/lib/libcublas.so.13"]
    files += [site / "nvidia/cudnn/lib/libcudnn.so.9", tmp_path / "libnccl.so.2"]
    wheels = {"cublas-13.1.0.3": files[1], "cublas_cu12-12.8.4.1": site / "nvidia/cublas/lib/libcublas.so.12"}
    wheels |= {"cudnn_cu12-9.10.2": files[2], "cudnn_cu13-9.19.0": files[2]}
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")
    for wheel, path in wheels.items():
        (site / f"nvidia_{wheel}.dist-info").mkdir()
        (site / f"nvidia_{wheel}.dist-info" / "RECORD").write_text(f"{path.relative_to(site)},sha256=x,1\n")
    hold = "import mmap, sys; kept = [mmap.mmap((f := open(p, 'r+')).fileno(), 0) for p in sys.argv[1:]]; input('.')"
    with subprocess.Popen([sys.executable, "-c", hold, *files], stdin=-1, stdout=-1, stderr=-3) as holder:
        holder.stdout.read(1)
        assert loaded_versions(holder.pid) == {("cudart", "12.4.127"), ("cublas", "13.1.0.3")}


def test_a_real_card_s_run_names_cuda_and_its_libraries(real_gpu):
    program = """
        import torch
        x = torch.ones(64, 64, device="cuda")
        (x @ x).sum().item()
        print(torch.__version__, torch.version.cuda, ".".join(map(str, torch.cuda.nccl.version()[:3])))
    """
    torch, cuda, nccl = real_gpu("run", real_gpu.write("train.py", program)).stdout.split()
    versions = dict(provenance(real_gpu).versions)
    assert (versions["torch"], versions["cuda"], versions.get("nccl", nccl)) == (torch, cuda, nccl), versions
    assert versions["cublas"].partition(".")[0] == cuda.partition(".")[0], versions
