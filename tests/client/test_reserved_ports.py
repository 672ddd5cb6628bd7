import socket

from clusterd.client.launch.network import reserve_port


def test_a_reserved_port_goes_to_nobody_who_asks_for_a_free_one_and_can_be_served():
    holders = [reserve_port() for _ in range(100)]
    reserved = {holder.getsockname() for holder in holders}
    for _ in range(2000):
        with socket.create_server(("127.0.0.1", 0)) as stranger:
            assert stranger.getsockname() not in reserved
    for holder in holders:
        with holder, socket.create_server(holder.getsockname()):
            socket.create_connection(holder.getsockname()).close()
