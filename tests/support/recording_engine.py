"""What an adapter talks to in a test that has no core."""

import itertools

from clusterd.core.model.events import Reply


class RecordingEngine:
    """Stands where the engine would: it keeps the events, and a test issues the effects."""

    def __init__(self):
        self.events, self._listeners = [], []

    def post(self, event):
        self.events.append(event)

    async def room(self, first=False):
        pass

    def is_flooded(self):
        return False

    async def ask(self, request):
        self.events.append(request)
        return Reply()

    def listen(self, listener):
        self._listeners.append(listener)

    def issue(self, *effects):
        for effect, listener in itertools.product(effects, self._listeners):
            listener(effect)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]
