"""The end of a failed container's output, on its way from `clusterd run` to the server."""

from clusterd.core.model.events import Event
from clusterd.diagnosis.live import FailedPod


class ContainerFailed(Event, frozen=True):
    job: str
    pod: str
    node: str
    output: bytes

    def failed_pod(self) -> FailedPod:
        async def read() -> bytes:
            return self.output

        return FailedPod(self.job, self.pod, self.node, read)
