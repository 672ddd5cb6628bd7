"""Ping lists and results in a real folder, and the verdicts on them."""

import json
from random import Random

import pytest

from clusterd.mindcluster import ping_mesh
from clusterd.mindcluster.slow import ping_files
from clusterd.mindcluster.slow.path_detector import Path, Sample
from clusterd.platforms.kubernetes.mindcluster.ping_folder import PingFolder
from tests.support.noded_diagnoser import Pinger

SLOW = 40_000, "0.000"


def node(index, chips=6, name=None):
    ids = {str(chip): str(index * 100 + chip) for chip in range(chips)}
    return ping_mesh.NodeEntry(name or f"n{index}", str(index), ids)


class Mesh:
    def __init__(self, root):
        self.place = root / "cluster" / "super-pod-0"
        self.pingers = [Pinger(self.place, n, clock=n * 10**12) for n in (1, 2, 3)]
        self.restart()

    def restart(self):
        self.folder = PingFolder(self.place)
        self.folder.set_pings(ping_files.plan(map(node, (1, 2, 3))))

    def routes(self):
        return [route for pinger in self.pingers for route in pinger.routes()]

    def run(self, rounds, odd=None):
        for _ in range(rounds):
            for pinger in self.pingers:
                pinger.collect(odd)
            self.folder.read()
            self.folder.read()  # no row may count twice
        faults = self.folder.faults().values()
        return [(code, sorted(map("/".join, chips))) for code, chips in faults]


@pytest.fixture
def mesh(tmp_path):
    made = Mesh(tmp_path)
    assert made.run(9) == []
    return made


@pytest.mark.parametrize(
    ("is_slow", "code", "chips"),
    [
        (lambda a, b: (a, b) == ("101", "103"), "200001010", ["n1/1", "n1/3"]),
        (lambda a, b: (a, b) == ("304", "104"), "200001011", ["n1/4", "n3/4"]),
        (lambda a, b: "205" in (a, b), "200001012", ["n2/5"]),
        (lambda a, b: (a[0] == "2") != (b[0] == "2"), "200001012", [f"n2/{n}" for n in range(6)]),
    ],
)
@pytest.mark.parametrize("figures", [SLOW, (2000, "0.100"), (-1, "1.000")])
def test_slow_paths_make_one_fault_on_what_they_share(mesh, is_slow, code, chips, figures):
    odd = {route: figures for route in mesh.routes() if is_slow(*route)}
    assert mesh.run(2, odd) == []
    assert mesh.run(1, odd) == [(code, chips)]
    assert mesh.run(2) == [(code, chips)]
    assert mesh.run(1) == []


@pytest.mark.parametrize(
    "figures",
    [("NaN", 0), (2000, "NaN"), ("inf", 0), (2**31 - 1, 0), (0, 0), (-1, 0), (2000, 7), ("", "")],
)
def test_unsound_figures_neither_raise_a_fault_nor_clear_one(mesh, figures):
    assert mesh.run(4, dict.fromkeys(mesh.routes(), figures)) == []
    (fault,) = mesh.run(3, {("101", "103"): SLOW})
    assert mesh.run(4, dict.fromkeys(mesh.routes(), figures)) == [fault]


def test_a_row_counts_only_once_it_is_whole():
    row = b"0,0,1,0,2,5,5,5,0.000,0.000,0.000,1767225600000\r\n"
    assert not any(ping_files.read_results(row[:end], b"\xff\0\n") for end in range(len(row)))
    assert ping_files.read_results(row, row) == {("1", "2"): [(1767225600000, 5, 0)]}


def test_a_path_that_stays_slow_is_never_learnt_as_normal_even_by_the_next_server(mesh):
    odd = {("101", "103"): SLOW}
    (fault,) = mesh.run(25, odd)
    written = mesh.pingers[0].list.stat()
    mesh.restart()
    assert mesh.run(12, odd) == [fault]
    assert mesh.pingers[0].list.stat().st_ino == written.st_ino
    assert mesh.run(3) == []


def test_results_from_before_the_start_give_no_verdict(mesh):
    for _ in range(4):
        mesh.pingers[0].collect({("101", "103"): (0, "1.000")})
    mesh.restart()
    mesh.folder.read()
    assert not mesh.folder.faults()
    assert len(mesh.run(3, {("101", "103"): (0, "1.000")})) == 1


def test_one_unreadable_or_huge_file_does_not_hide_the_others(mesh):
    first, second, _ = mesh.pingers
    first.file.unlink()
    first.file.mkdir()
    with second.file.open("ab") as file:
        file.truncate(1 << 33)
    for _ in range(3):
        second.collect({("201", "203"): SLOW})
    with pytest.raises(IsADirectoryError):
        mesh.folder.read()
    assert len(mesh.folder.faults()) == 1


def test_noise_is_no_fault():
    random, path = Random(1), Path()
    for stamp in range(20_000):
        path.take([Sample(stamp, random.gauss(9000, 800), 0.01 * (random.random() < 0.05))])
        assert not path.exceeded


def test_lists_leave_out_what_is_ambiguous_and_never_ping_a_chip_itself():
    twins, unplaced = [node(2), node(2, name="twin")], ping_mesh.NodeEntry("x", "../1", {"0": "9"})
    assert ping_files.plan([node(1, chips=2), *twins, unplaced]) == {}
    unset = ping_mesh.NodeEntry("y", "5", {"0": "0", "1": "0", "2": "502"})
    pings = ping_files.plan([node(1, chips=3), unset])
    assert [ping.route for ping in pings[5]] == [("502", "102")]


def test_ascend_950_chips_ping_by_eid_within_each_plane():
    def entry(index):
        ports = [{"addr": f"{index}A{plane}", "plane_id": str(plane)} for plane in (0, 1)]
        layer = {"level": 1, "info": {"UB": {"net_layer": 1, "rank_addr_list": ports}}}
        chips = json.dumps({"npu-3": {"levelList": [layer]}})
        facts = ping_mesh.MeshNode("0", "npu", str(index), "0", "950", chips)
        return ping_mesh.node_entry(f"n{index}", facts)

    (task,) = json.loads(ping_files.write_list(ping_files.plan(map(entry, (1, 2)))[1]))
    listed = [
        (p["srcType"], p["srcCardPhyId"], p["srcAddr"], p["dstAddr"]) for p in task["pingList"]
    ]
    assert listed == [(2, 3, "1a0", "2a0"), (2, 3, "1a1", "2a1")]
