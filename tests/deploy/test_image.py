"""The Dockerfile without a container engine: its steps are replayed under a scratch folder."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import clusterd
from tests.support import loopback
from tests.support.chart import ROOT
from tests.support.ports import free_port
from tests.support.waiting import until

_IMAGE_PATHS = re.compile(r"(?<![\w/.])(?=/(?:src|opt|usr/local|etc)\b)")


def instructions():
    text = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE)


def test_the_build_context_has_what_is_copied_and_no_more():
    copied = {
        source
        for word, rest in instructions()
        if word == "COPY" and not rest.startswith("--from")
        for source in rest.split()[:-1]
    }
    first, *rules = (ROOT / ".dockerignore").read_text().split()
    assert first == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert all((ROOT / source).exists() for source in copied)


def build(root):
    """Both stages go into one folder. The step that installs system packages is left out."""
    for folder in ("src", "opt", "usr/local/bin", "etc", "base"):
        (root / folder).mkdir(parents=True)
    (root / "base" / "python").symlink_to(Path(sys.executable).resolve())
    env = os.environ | {"PATH": f"{root / 'base'}:{os.environ['PATH']}"}
    for word, rest in instructions():
        if word == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            for source in sources:
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, root / target[1:])
        elif word == "RUN" and not rest.startswith("apt-get"):
            subprocess.run(_IMAGE_PATHS.sub(str(root), rest), shell=True, check=True, env=env)
    shutil.rmtree(root / "src")


@pytest.mark.shared  # for it downloads every dependency
@pytest.mark.timeout(900)
def test_the_image_boots_as_mindclusters_pod_starts_it(plane, tmp_path):
    root, logs, health, http = tmp_path / "root", tmp_path / "logs", free_port(), free_port()
    build(root)
    program = root / "usr/local/bin/clusterd"
    assert ("ENTRYPOINT", '["/usr/local/bin/clusterd"]') in instructions()
    assert clusterd.__version__ in subprocess.check_output([program, "--version"], text=True)
    subprocess.run([root / "opt/clusterd/bin/python", "-c", "import pynvml"], check=True)

    def answers(port, path):
        with suppress(httpx.TransportError):
            return loopback.get(f"http://127.0.0.1:{port}{path}").is_success

    def files():
        return {path: path.lstat().st_mtime_ns for path in root.rglob("*")}

    flags = f"-logFile={logs}/clusterd.log -enable-healthz=true -healthz-address={health}"
    env = {
        "POD_IP": "127.0.0.1",
        "KUBECONFIG": str(plane.kubeconfig),
        "HOME": str(root),
        "TMPDIR": str(root),
        "CLUSTERD_SITE_CONFIG_DIR": str(root / "absent"),
        "CLUSTERD_IMAGE_CONFIG_DIR": str(root / "absent"),
        "CLUSTERD_GRPC_PORT": "0",
        "CLUSTERD_HTTP_PORT": str(http),
    }
    before, command = files(), ["/bin/bash", "-c", "--", f"{program} {flags}"]
    server = subprocess.Popen(command, cwd=root, env=env, stdin=subprocess.DEVNULL)
    try:
        until(lambda: answers(health, "/") and answers(http, "/healthz"), "the server")
        assert answers(http, "/")  # the dashboard's templates were installed too
        server.terminate()
        assert server.wait(60) == 0
    finally:
        server.kill()
    assert (logs / "clusterd.db").exists()
    assert files() == before  # so a read-only root does no harm
