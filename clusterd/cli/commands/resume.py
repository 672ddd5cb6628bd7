from clusterd.cli import options, output


def resume(
    reason: options.Reason = "", url: options.Url = None, as_json: options.Json = False
) -> None:
    """End a pause."""
    from clusterd.cli.api import Api

    answer = Api(url).order("resume", reason)
    output.show(answer, as_json, answer["message"])
