"""The words in which published stop-signal events name their trials."""

import re
from collections.abc import Mapping

_SUCCESS = "(suc+es+(ful+)?|succ|correct)"
_FAILURE = "(unsuc+es+ful+|unuccessful|unsucc|fail(ed|ure)?|incorrect|error)"
_TRIALS = {
    "go": f"go|gocritical|{_SUCCESS}go|go{_SUCCESS}",
    "goError": "(incorrect|wrong)go|go(error|incorrect|wrong)",
    "miss": "miss|missedgo|gomiss|(go)?omission",
    "stopSuccess": f"{_SUCCESS}stop(critical)?|stop{_SUCCESS}|signalinhibit",
    "stopFailure": f"{_FAILURE}stop(critical)?|stop{_FAILURE}|signalrespond",
    "stop": "stop",
    "junk": f"junk|{_FAILURE}go|go{_FAILURE}",
    # In the conditional task, the signal is to be ignored for one of the two responses.
    "otherTrial": "(go|failedstop)noncritical",
    "ignore": "fixation|rest|baseline|iti|blank(screen)?",
}
_ACCURACIES = {
    "go": "1|true|correct(response)?|hit",
    "goError": "0|false|incorrect(response)?|wrong|error",
    "miss": "miss(ed)?|omission|noresponse",
}


def kind_of_trial(value: str, given: Mapping[str, str]) -> str | None:
    """What a trial's name means, by the user's mapping or else by its spelling."""
    return _given(value, given) or _spelt(value, _TRIALS)


def kind_of_response(value: str, given: Mapping[str, str]) -> str | None:
    """What a go trial's accuracy means. Here the spelling comes first: 1 may also name a trial."""
    kind = _spelt(value, _ACCURACIES) or _given(value, given)
    return kind if kind in _ACCURACIES else None


def _given(value: str, given: Mapping[str, str]) -> str | None:
    return next((kind for name, kind in given.items() if _plain(name) == _plain(value)), None)


def _spelt(value: str, patterns: Mapping[str, str]) -> str | None:
    word = re.sub(r"(?<=.)[\s_-]+", "", _plain(value))
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, word)), None)


def _plain(value: str) -> str:
    return " ".join(value.casefold().split()).removesuffix(".0")
