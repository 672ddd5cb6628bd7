from typing import Annotated

from clusterd.cli import options, output
from clusterd.cli.exits import fail
from clusterd.times import DAY, moment


def dashboard(
    seconds: Annotated[
        float,
        options.duration(
            "--for", help="Lapse after this long. Default: 12h.", min=1, max=366 * DAY
        ),
    ] = DAY / 2,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Print a link that opens the dashboard signed in. Run it on the server's machine."""
    import math
    import time

    from clusterd.access.identity import Role
    from clusterd.access.tokens import sign_in_link
    from clusterd.cli.answers import Link
    from clusterd.cli.api import Api

    api, expiry = Api(url), math.ceil(time.time() + seconds)
    if api.local_server:
        viewer, operator = (api.own_token(role, expiry) for role in (Role.VIEWER, Role.OPERATOR))
        link = Link(sign_in_link(api.url, viewer, operator), moment(expiry))
    elif api.asks_for_token():
        fail("a link takes the server's secret: run this on its machine, as its user")
    else:
        link = Link(f"{api.url}/", None)
    output.show(link, as_json, link.url)
