import socket

from clusterd.platforms.local.network import reserve_network


def test_two_runs_share_no_address_and_no_leader_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with reserve_network(port, None) as first, reserve_network(port, 9000) as second:
        assert first.prefix != second.prefix
        assert first.leader_port == port != second.leader_port
        assert second.http_port == 9000


def test_a_taken_leader_port_gives_way():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with reserve_network(port, None) as network:
            assert network.leader_port != port
