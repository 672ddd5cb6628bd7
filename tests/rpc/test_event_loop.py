import subprocess
import sys

# In a process of its own, since gRPC shares one polling thread among all loops.
FLOOD = """
import asyncio, time
import grpc
from clusterd.rpc.event_loop import EventLoop

async def main():
    heard, server, calls = [], grpc.aio.server(), 200

    async def listen(_, context):
        await context.write(b"ready")
        heard.append(await context.read())

    handlers = {"b": grpc.stream_stream_rpc_method_handler(listen)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("a", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        streams = [channel.stream_stream("/a/b")() for _ in range(calls)]
        await asyncio.gather(*(stream.read() for stream in streams))
        writes = asyncio.gather(*(stream.write(b"x") for stream in streams))
        turns = 0
        while len(heard) < calls:
            await asyncio.sleep(0)
            time.sleep(0.05)  # a busy turn, in which gRPC's threads do all that they can
            turns += 1
        await writes
    await server.stop(None)
    print(turns)

with asyncio.Runner(loop_factory=EventLoop) as runner:
    runner.run(main())
"""


def test_a_flood_of_messages_is_heard_within_a_few_turns_of_the_loop():
    done = subprocess.run([sys.executable, "-c", FLOOD], capture_output=True, text=True, timeout=90)
    assert int(done.stdout) < 60, done.stderr
