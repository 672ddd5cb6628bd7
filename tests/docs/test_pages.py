"""What can be checked by reading: links, command lines and examples of files."""

import json
import re
import shlex
import subprocess
import sys
from functools import cache

import pytest
import typer.main
import yaml

from clusterd import settings
from clusterd.cli.app import app
from clusterd.diagnosis.rules import load_rules
from clusterd.mindcluster import gojson, isolations, public_fault_config, public_faults
from clusterd.mindcluster.slow import node_messages
from clusterd.noded import config as agent_config
from clusterd.platforms.kubernetes.accounts import AUDIENCE
from clusterd.web import webhook
from tests.support.manual import FENCED, PAGES, ROOT, SHELLS, blocks, commands, first_missing, read

every_page = pytest.mark.parametrize("page", [*PAGES, "CONTRIBUTING.md"])


def prose(page):
    return FENCED.sub("", read(page))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target} has no such heading"


def test_each_page_is_in_a_table_of_contents():
    tables = ("README.md", "docs/reference/README.md")
    listed = {target for table in tables for target, _ in links(table)}
    assert {ROOT / page for page in PAGES[1:]} - listed == set()


def test_the_pages_that_the_source_names_exist():
    folders = ["clusterd", "deploy", "examples", "benchmarks", "scripts", "protos"]
    search = ["grep", "-rIoE", r"docs/[a-z/-]+\.md", *folders]
    found = subprocess.run(search, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert [hit for hit in found.split() if not (ROOT / hit.partition(":")[2]).exists()] == []


def test_the_runbook_has_each_alert():
    (group,) = yaml.safe_load(read("deploy/alerts.yaml"))["groups"]
    explained = re.findall(r"(?m)^\| `(Clusterd\w+)` \|", read("docs/operate.md"))
    assert sorted(explained) == sorted(rule["alert"] for rule in group["rules"])


def test_the_runbook_quotes_what_the_server_says():
    source = "".join(file.read_text() for file in ROOT.glob("clusterd/**/*.py"))
    table = re.search(r"(?s)\| It says \|.*?\n\n", read("docs/operate.md"))[0]
    quotes = re.findall(r"`(.+?)`", " ".join(row.split("|")[1] for row in table.split("\n")[:-2]))
    pieces = [piece.strip() for quote in quotes for piece in quote.split("…")]
    assert pieces
    assert [piece for piece in pieces if piece not in source] == []


@cache
def idle_cli():
    """The real command line, but that its commands do nothing except check each `--set`."""

    def disarm(command):
        def check(**given):
            for name in (one.name for one in command.params if "--set" in one.opts):
                settings.choose(settings.assignments(list(given[name] or ())), None, {})

        command.callback = check
        for child in getattr(command, "commands", {}).values():
            disarm(child)

    cli = typer.main.get_command(app)
    disarm(cli)
    return cli


def complaint(line, whole):
    """Why the line does not parse. A mention in a sentence need not be whole."""
    words = shlex.split(re.split(r"[|)>]", line)[0], comments=True)[1:]
    words = ["1" if word.isupper() and "=" not in word else word for word in words]
    try:
        idle_cli().main(words, "clusterd", standalone_mode=False)
    except Exception as error:
        if whole or type(error).__name__ not in ("MissingParameter", "NoArgsIsHelpError"):
            return f"{line}: {error!r}"
    return None


@pytest.mark.parametrize(
    "page",
    # The list of commands is written from the command line itself.
    [*(p for p in PAGES if not p.endswith("/cli.md")), "CONTRIBUTING.md", "deploy/alerts.yaml"],
)
def test_our_command_lines_parse(page):
    ours = re.compile(r"(?:^|\| |\$\(|-- )(clusterd .*)")
    typed = [(one.text, True) for block in blocks(page) for one in commands(block)]
    spans = [(" ".join(span.split()), False) for span in re.findall(r"`([^`]+)`", prose(page))]
    lines = [(found[1], whole) for text, whole in typed + spans if (found := ours.search(text))]
    assert [said for line in lines if (said := complaint(*line))] == []


@pytest.mark.parametrize(
    "line",
    ["clusterd stats", "clusterd pause --fur 3m", "clusterd serve --set leese=3", "clusterd why"],
)
def test_a_wrong_command_line_is_noticed(line):
    assert complaint(line, whole=True)


def test_output_that_differs_is_noticed():
    shown = ["2 incidents at 0.25 s …", "…", "done"]
    assert first_missing(shown, "2  incidents at 11.03 s so far\nmore\ndone") is None
    assert first_missing(shown, "3 incidents at 0.25 s so far\ndone") == shown[0]
    assert first_missing(shown, "done\n2 incidents at 0.25 s so far") == "done"


def excerpt_of(path):
    def check(file):
        lines = iter(read(path).splitlines())
        assert all(line in lines for line in file.read_text().splitlines() if "..." not in line)

    return check


def is_run(file):
    subprocess.run([sys.executable, "-c", f"trainer = None\n{file.read_text()}"], check=True)


def is_settings(file):
    chosen = settings.choose({}, file, {})
    assert not chosen.warnings


def is_isolation_policy(file):
    assert isolations.read_policy(file.read_text())


def is_public_fault(file):
    message = gojson.decode(file.read_text(), public_faults.Message)
    asserted, dropped = public_faults.check(message, public_fault_config.built_in().levels, {})
    assert asserted
    assert not dropped


def is_public_fault_config(file):
    assert public_fault_config.read_config(file.read_text()).levels


def asks_for_slow_nodes(file):
    found = yaml.safe_load(file.read_text())
    assert found["metadata"]["name"].startswith(node_messages.REQUEST)
    assert found["metadata"]["labels"] == node_messages.LABELS
    assert node_messages.read_request(found["data"]).slow_node


def has_our_audience(file):
    (volume,) = yaml.safe_load(file.read_text())["volumes"]
    (source,) = volume["projected"]["sources"]
    assert source["serviceAccountToken"]["audience"] == AUDIENCE


def is_webhook_message(file):
    assert json.loads(file.read_text()).keys() == webhook.Message.model_fields.keys()


# By page and the block's start. None is for a block that test_commands.py runs.
EXAMPLES = {
    ("frameworks.md", "from clusterd.client.training.huggingface"): is_run,
    ("frameworks.md", "from clusterd.client.training.lightning"): is_run,
    ("pytorch.md", "from clusterd"): excerpt_of("examples/train.py"),
    ("pytorch.md", "metadata:"): excerpt_of("examples/kubernetes.yaml"),
    ("reference/agent.md", "levels:"): agent_config.load,
    ("reference/api.md", "{"): is_webhook_message,
    ("reference/client.md", "from clusterd"): None,
    ("reference/diagnosis.md", "harmless"): load_rules,
    ("reference/faults.md", "enabled:"): is_isolation_policy,
    ("reference/repair.md", "repair:"): agent_config.load,
    ("reference/security.md", "proxy_addresses:"): is_settings,
    ("reference/security.md", "volumes:"): has_our_audience,
    ("reference/services.md", "apiVersion"): asks_for_slow_nodes,
    ("reference/services.md", '{"id"'): is_public_fault,
    ("reference/services.md", '{"publicFault'): is_public_fault_config,
    ("reference/settings.md", "profile:"): is_settings,
}


@pytest.mark.parametrize("page", PAGES)
def test_the_product_reads_each_example(page, tmp_path):
    checks = {start: check for (name, start), check in EXAMPLES.items() if f"docs/{name}" == page}
    for language, text in blocks(page):
        if language not in (*SHELLS, "text", "mermaid"):
            start = next(filter(text.startswith, checks), None)
            assert start, f"add a check to EXAMPLES for this block:\n{text}"
            if check := checks.pop(start):
                (file := tmp_path / f"example.{language}").write_text(text)
                check(file)
    assert not checks, "these blocks are gone"
