"""Each rule on a log of its own, the labelled samples, and a site's rules."""

import csv
import gzip
import json
import re
from pathlib import Path

import pytest

from clusterd.diagnosis.rules import Role, RulesError, load_rules
from tests.support.logs import diagnose, steps

_, *PARTS = re.split(r"(?m)^== (\S+) (\S+)\n", Path(__file__).with_name("cases.txt").read_text())
CASES = list(zip(PARTS[::3], PARTS[1::3], PARTS[2::3], strict=True))


def each_line(form):
    return lambda text: "".join(form(line) + "\n" for line in text.splitlines())


SAVED = {
    "crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "truncated in place": lambda text: "\0" * 5000 + text,
    "not utf-8": lambda text: "训练\n".encode("gbk") + text.encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "colour": each_line(lambda line: "\x1b[1;31m" + line.replace(":", "\x1b[0m:")),
    "torchrun": each_line("[rank2]: {}".format),
    "mpirun": each_line("[1,2]<stderr>:{}".format),
    "containerd": each_line("2026-03-04T10:00:00.1Z stderr F {}".format),
    "docker": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
}


@pytest.mark.parametrize(("cause", "rule", "text"), CASES, ids=[case[1] for case in CASES])
def test_cause(cause, rule, text):
    verdict = diagnose(text)
    assert (verdict.cause, verdict.evidence[0].rule if verdict.evidence else "-") == (cause, rule)
    causes = {name: diagnose(save(text)).cause for name, save in SAVED.items()}
    assert causes == dict.fromkeys(SAVED, cause)


def test_every_rule_has_a_case():
    rules = {rule.name for rule in load_rules().precedence if rule.role is not Role.SIGN}
    assert rules == set(PARTS[1::3]) - {"-"}


@pytest.mark.shared
def test_labelled_samples(shared):
    folder = shared / "data" / "logs"
    labels = list(csv.DictReader((folder / "labels.tsv").read_text().splitlines(), delimiter="\t"))
    assert labels
    for label in labels:
        text = (folder / label["file"]).read_text()
        for log in (text, text.replace("\n", " "), *(save(text) for save in SAVED.values())):
            verdict = diagnose(log)
            assert (verdict.cause, verdict.blames) == (label["cause"], label["blames"]), log


def test_the_ud_timeout_on_one_line():
    verdict = diagnose(
        "[cn-9:400:0:400] ud_ep.c:262 Fatal: UD endpoint 0x1 to <no debug data>: unhandled timeout "
        "error ==== backtrace ==== 0 ucs_handle_error() [cn-9:400] *** Process received signal *** "
        "mpirun noticed that process rank 5 with PID 401 on node cn-9 exited on signal 6 (Aborted)."
    )
    assert (verdict.cause, verdict.node, verdict.rank) == ("ucx_ud_timeout", "cn-9", 5)
    assert verdict.peer is None
    for one, word in zip(verdict.possibilities, ("UCX_TLS=ud", "RoCE", "lossless"), strict=True):
        assert word in one.applies_when
    assert verdict.stopgap.endswith(
        "-x UCX_UD_MLX5_TIMER_BACKOFF=1 -x UCX_UD_MLX5_TIMER_TICK=100ms -x UCX_UD_MLX5_TIMEOUT=600s"
    )


def test_a_site_adds_and_overrides(tmp_path):
    (tmp_path / "site.toml").write_text(
        """
        harmless = ['/scratch/cache']
        [cause.file_system]
        blames = "infrastructure"
        summary = "Lustre is away."
        [cause.device_oom]
        remedies = ["Ask for the large queue."]
        [rule.lustre]
        cause = "file_system"
        match = ['LustreError: .*evicted', '文件系统故障']
        """,
        encoding="utf-8-sig",
    )
    rules = load_rules(tmp_path / "site.toml")
    assert diagnose("LustreError: 1: client was evicted", rules).cause == "file_system"
    assert diagnose("错误 文件系统故障", rules).blames == "infrastructure"
    assert diagnose("CUDA out of memory", rules).remedies == ("Ask for the large queue.",)
    assert diagnose(steps(1) + "/scratch/cache: No space left on device", rules).cause == "healthy"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[rule.a\n", "line 1"),
        ("[rule.a]\nmatch = '('", "rule a: bad RE2 pattern"),
        ("[rule.a]\nmatch = 'x*'", "rule a: `match` fits every line"),
        ("[rule.a]\nmatch = 'x'\ncause = 'oom'", "rule a: its cause 'oom' is none of"),
        ("[rule.a]\nmatch = 'x'\nunles = 'y'", "unknown field `unles`"),
        ("[rules.a]\nmatch = 'x'", "unknown field `rules`"),
        ("[cause.a]\nblames = 'them'\nsummary = ''", "cause a: Invalid enum value 'them'"),
    ],
)
def test_bad_site_rules(tmp_path, text, complaint):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(RulesError, match=re.escape(complaint)):
        load_rules(tmp_path / "site.toml")
