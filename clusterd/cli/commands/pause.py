from clusterd.cli import options, output


def pause(
    seconds: options.For = None,
    reason: options.Reason = "",
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Have the server isolate and delete nothing. It goes on watching and signalling."""
    from clusterd.cli.api import Api

    answer = Api(url).order("pause", reason, seconds=seconds)
    output.show(answer, as_json, answer["message"])
