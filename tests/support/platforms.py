"""A platform as the server runs it, with the test in the engine's place."""

from contextlib import asynccontextmanager

from clusterd.diagnosis.live import Diagnoser
from clusterd.diagnosis.rules import load_rules
from clusterd.engine.leadership import Leadership
from clusterd.platforms.base import Context, load_platform
from clusterd.settings import Settings
from tests.support.waiting import running


@asynccontextmanager
async def running_platform(name, engine, folder, **settings):
    """`folder` stands for the folder of configuration files."""
    diagnoser = Diagnoser(load_rules(), engine.post)
    chosen = Settings(platform=name, image_config_dir=folder, **settings)
    platform = await load_platform(name).create(Context(engine, chosen, diagnoser, Leadership()))
    async with running(platform.run(), platform.watch(), diagnoser.run()):
        yield platform
