from clusterd.cli import options, output, setting_options

_COLUMNS: output.Columns = {
    "SETTING": lambda item: item[0],
    "VALUE": lambda item: item[1]["value"],
    "SOURCE": lambda item: item[1]["source"],
    "FROM": lambda item: item[1]["from"],
}


def config(
    profile: setting_options.Profile = None,
    file: setting_options.File = None,
    assignments: setting_options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Check the settings, and print each as `serve` would use it. Durations are seconds."""
    from clusterd.settings.shown import explain

    explained = explain(setting_options.choose(file, assignments, profile=profile))
    if as_json:
        output.print_json(explained)
    else:
        output.print_table(explained.items(), _COLUMNS)
