"""The diagnosis of failed pods, for the platforms that can read their logs."""

from clusterd.cli.wiring import StartError, Wiring
from clusterd.diagnosis.live import Diagnoser
from clusterd.diagnosis.rules import RulesError, load_rules


def attach(wiring: Wiring) -> Diagnoser:
    try:
        rules = load_rules(wiring.settings.diagnosis_rules_file)
    except RulesError as error:
        raise StartError(str(error)) from None
    diagnoser = Diagnoser(rules, wiring.engine.post)
    wiring.spawn(diagnoser.run())
    return diagnoser
