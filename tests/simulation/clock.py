"""An event loop with no I/O, whose clock jumps to the next timer whenever nothing can run."""

import asyncio


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, epoch):
        super().__init__()
        self._selector = self
        self._epoch = epoch
        self._seconds = 0.0

    def time(self):
        return self._seconds

    def wall(self):
        """Milliseconds, as the controller counts them."""
        return self._epoch + round(self._seconds * 1000)

    def select(self, timeout):
        assert timeout is not None, "every task waits for something that will never come"
        self._seconds += timeout
        return ()

    async def shutdown_default_executor(self, timeout=None):
        pass

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass
