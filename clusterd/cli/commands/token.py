from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clusterd.cli import options, output
from clusterd.cli.exits import WRONG_USE, fail, failing_on
from clusterd.times import DAY, moment


def token(
    role: Annotated[str, Argument(help="viewer, team, operator, agent or job.")],
    name: Annotated[
        str, Argument(help="A person, an agent's node, or a job's id or NAMESPACE/NAME.")
    ],
    namespaces: Annotated[
        list[str] | None,
        Option("--namespace", "-n", metavar="NAME", help="One that a team reads. Repeat it."),
    ] = None,
    secrets_file: Annotated[
        Path | None,
        Option(
            envvar="CLUSTERD_TOKEN_SECRETS_FILE",
            metavar="FILE",
            help="The server's secrets. Default: those of the server on this machine.",
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        options.duration("--for", help="Lapse after this long.", min=1, max=36_600 * DAY),
    ] = None,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Print a token for a viewer, a team, an operator, a node's agent or a job."""
    import math
    import time

    from clusterd.access.identity import Identity, Role
    from clusterd.access.tokens import read_keyring
    from clusterd.cli.answers import Token
    from clusterd.cli.api import Api

    if role.lower() not in tuple(Role):
        fail(f"there is no role {role!r}; choose from {', '.join(Role)}", WRONG_USE)
    spaces = " ".join(namespaces or ()).replace(",", " ").split()
    identity = Identity(Role(role.lower()), name, tuple(sorted(set(spaces))))
    expiry = math.ceil(time.time() + seconds) if seconds else 0
    with failing_on(ValueError, status=WRONG_USE):
        if secrets_file:
            keyring = read_keyring(secrets_file)
        elif server := (api := Api(url)).local_server:
            keyring = server.keyring()
        else:
            raise ValueError(
                f"no server of yours with tokens runs at {api.url} on this machine. If it is "
                "stopped, give --secrets-file, such as the clusterd.secrets beside its database; "
                "if it is at another address, give --url"
            )
        issued = keyring.issue(identity, expiry)
    output.show(
        Token(identity.role, identity.name, moment(expiry or None), issued), as_json, issued
    )
