"""The platform `local`: the server is a child of `clusterd run`, which runs the pods."""

import socket

import msgspec

from clusterd.core.model.config import Capabilities, RepairMode
from clusterd.core.model.effects import Effect
from clusterd.diagnosis.live import FailedPod
from clusterd.platforms.base import Context, Platform, PlatformError
from clusterd.platforms.local.link import Applied, ContainerFailed, FromServer, Link, ToServer


class Local(Platform):
    capabilities = Capabilities(has_controllers=False, withholds_devices=True)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if context.settings.repair is RepairMode.ON and context.settings.executors:
            raise PlatformError("`clusterd run` runs no reboot or power command: unset them")
        if (descriptor := context.settings.platform_fd) is None:
            raise PlatformError(
                "the platform `local` is started by `clusterd run MANIFEST`, not by hand"
            )
        try:
            self._link = Link(socket.socket(fileno=descriptor))
        except (OSError, ValueError) as error:
            raise PlatformError(f"--platform-fd {descriptor} is no open socket: {error}") from None

    async def run(self) -> None:
        """Returns when the link closes, which stops the server."""
        async for batch in self._link.batches(msgspec.msgpack.Decoder(list[ToServer])):
            for message in batch:
                if isinstance(message, ContainerFailed):
                    pod = FailedPod(message.job, message.pod, message.node, message.read)
                    self.context.diagnoser.submit(pod)
                elif isinstance(message, Applied):
                    self.answer(message.write)
                else:
                    self.context.engine.post(message)
            await self.context.engine.room()

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, FromServer):
            self._link.send(effect)
        else:  # nothing on one machine reads the other writes, so they are only answered
            super().on_effect(effect)


PLATFORM = Local
