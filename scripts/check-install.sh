#!/usr/bin/env bash
# Builds the wheel of the last commit from its git URL, installs it in empty environments, and runs
# the demo and a slice of the tests in each. Needs the environment that `make test` makes.
#
#   scripts/check-install.sh [lowest] [newest] [newest-python]     all three by default
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# Between them they use every dependency. The slowest come first.
slice=(
  tests/web/test_api.py
  tests/platforms/kubernetes/test_serving.py::test_a_platform_drives_a_recovery
  tests/cli/test_serve.py::test_health_reflection_and_liveness_over_ipv6
  tests/cli/test_serve.py::test_a_frozen_agent_is_unknown_and_its_fault_reaches_the_status_view
  tests/cli/test_serve.py::test_nothing_is_acknowledged_while_postgres_is_away
  tests/security/test_tls.py::test_a_training_client_recovers_only_its_own_job
  tests/security/test_limits.py::test_oversized_input_is_refused_and_never_held
  tests/security/test_limits.py::test_connections_are_bounded_in_all
  tests/security/test_own_machine.py
  tests/cli/test_lint.py
  tests/diagnosis/test_command.py
  tests/platforms/kubernetes/test_credentials.py
  tests/store/test_formats.py
)
with_torch=tests/client/test_training.py::test_the_last_checkpoint_is_saved_though_rank_0_dies_at_the_very_end

conda_python() { echo "$(cd "$root" && "$python" -m tests.support.tools "$@")/python"; }
uv() { "$scratch/uv/bin/uv" --quiet "$@"; }

# Each `name>=version` of the package and of its nvidia extra, as `name==version`.
floors() {
  "$python" - <<'PYTHON'
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for needed in project["dependencies"] + project["optional-dependencies"]["nvidia"]:
    assert ">=" in needed, f"{needed} has no floor"
    print(needed.replace(">=", "=="))
PYTHON
}

# Before the tests' own dependencies are there, which could hide one that is not declared.
stands_alone() {
  "$1/python" - <<'PYTHON'
import importlib
import json
import pkgutil
import subprocess
import sys

import clusterd

assert clusterd.__file__.startswith(sys.prefix), clusterd.__file__
apart = ("clusterd.client.training", "clusterd.store.migrations")
for module in pkgutil.walk_packages(clusterd.__path__, "clusterd."):
    if not module.name.startswith(apart) and not module.name.endswith("__main__"):
        importlib.import_module(module.name)

command = [f"{sys.prefix}/bin/clusterd", "demo", "--once", "--json"]
demo = subprocess.run(command, capture_output=True, text=True, timeout=120)
assert demo.returncode == 0 and "Warning" not in demo.stderr, demo.stderr
incidents = json.loads(demo.stdout)["incidents"]
story = [(one["action"], one["outcome"], bool(one["reason"])) for one in incidents]
recoveries = [("recover-in-place", "recovered", True), ("recover", "recovered", True)]
assert story == [*recoveries, ("none", "cancelled", True)], incidents
PYTHON
}

check() {
  local bin=$scratch/$1/bin began=$SECONDS pins=() tests=("${slice[@]}") torch
  case $1 in
    lowest)
      # From conda-forge, which has a small CPU build of the oldest PyTorch that is allowed.
      torch=$(sed -n 's/^torch = \["torch>=\(.*\)"\]/\1/p' pyproject.toml)
      uv venv --system-site-packages "$scratch/$1" \
        --python "$(conda_python 'python 3.11.*' "pytorch ==$torch cpu_generic*")"
      floors >"$scratch/floors.txt"
      pins=(--requirements "$scratch/floors.txt")
      tests=("$with_torch" "${tests[@]}")
      ;;
    newest) uv venv --python "$(conda_python 'python 3.11.*')" "$scratch/$1" ;;
    newest-python) uv venv --python "$(conda_python python)" "$scratch/$1" ;;
    *) echo "no such environment: $1" >&2 && exit 2 ;;
  esac
  echo "== $1, on $("$bin/python" --version)"
  uv pip install --python "$bin/python" --only-binary :all: "${pins[@]}" "${wheel}[nvidia]"
  # In every process, a deprecated call that clusterd makes is an error.
  echo 'import warnings; warnings.filterwarnings("error", "", DeprecationWarning, "clusterd")' \
    >"$("$bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/strict.pth"
  stands_alone "$bin"
  uv pip install --python "$bin/python" "${pins[@]}" \
    httpx hypothesis psutil py-rattler pytest pytest-asyncio pytest-timeout pytest-xdist
  "$bin/pytest" -q -n "${WORKERS:-3}" --dist loadfile --no-loadscope-reorder "${tests[@]}"
  echo "$1 passed in $((SECONDS - began)) s"
}

"$python" -m pip install --quiet --target "$scratch/uv" uv
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" "git+file://$root"
wheel=$(echo "$scratch"/clusterd-*.whl)

# The tests without the source, so that they can only find what is installed.
mkdir "$scratch/tree"
cd "$scratch/tree"
git -C "$root" archive HEAD | tar --extract --anchored --exclude=clusterd --exclude=migrations

(($#)) || set -- lowest newest newest-python
for environment; do
  check "$environment"
done
