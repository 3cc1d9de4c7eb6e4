"""What a column of the subjects' tables is about, going by the words of its name or description."""

import re
from functools import cache
from typing import NamedTuple

from bids_app.core.labels import split_words


class Meaning(NamedTuple):
    """A column's ``kind`` and, more exactly, its ``topic``. The best of a kind sorts first.

    ``is_minor`` marks a part or a stand-in, such as a subtest of IQ. ``doubt`` counts the words of
    the name that are not understood.
    """

    is_minor: bool
    doubt: int
    order: int
    kind: str
    topic: str


class _Topic(NamedTuple):
    """``head`` must be among the words, and none of ``never``. Up to ``spare`` other words may be
    neither ``usual`` nor neutral. In ``head`` a space is optional."""

    kind: str
    name: str
    head: str
    usual: str = ""
    never: str = ""
    spare: int = 1
    is_minor: bool = False


#: Words that say whose, when, or in which form, and change nothing of what is measured.
_NEUTRAL = (
    "the|an?|of|at|in|on|for|by|to|or|and|from|per|as|is|was|were|has|had|which|where|when|whether"
    "|during|across|over|all|each|this|their|with|used|took|place|reported|self"
    "|participants?|subjects?|subj|sub|patients?|child|children|demo|demog|demographics?|info|log"
    "|study|data|scans?|scanned|scanning|mri?|fmri|rs|func|functional|bold|imaging|rest|resting"
    "|state|task|runs?|acq|acquisition|acquired|collected|collection|interview|assessment|test"
    "|testing|session|ses|visit|time|timepoint|tp|wave|baseline|bl|pre|post|current|id|identifier"
    r"|code|coded|name|label|no|nr|num|number|type|category|cat|value|pt|rsfmri|follow|up"
    r"|followup|[a-z]|\d+"
)
_BODILY = (
    r"injur\w*|lesions?|stim\w*|pain\w*|tumou?rs?|cancer|electrodes?|implant\w*|inject\w*|biopsy"
    r"|surg\w*|resect\w*|amputat\w*|seizures?|onset|stroke|infarct\w*|tms|tdcs|dbs|target|body"
    r"|anatom\w*|infect\w*|fractures?|wound|binding|thermode|mass|gravity|web"
)
#: What is felt or counted at a place.
_AT_A_PLACE = (
    r"anxi\w*|fear|comfort|stress|sleep\w*|ratings?|scores?|experience|naive|noise|days?|weeks?"
    r"|months?|years?|hours?|minutes|times|stays?|admissions?|visits|duration|distance|count|n"
    r"|date|mock|prior|previous|ever|depress\w*|scale|total|accuracy|rt|performance|age|size"
)
_OTHER_AGES = (
    r"onset|diagnos\w*|dx|first|1st|start\w*|beg[aiu]n|initiation|death|injury|stroke|surgery|use"
    r"|mother\w*|father\w*|m[ao]ternal|paternal|parent\w*|sibling|partner|brain|predicted|gap|delta"
    r"|mental|equiv\w*|gestation\w*|birth|menarche|menopause|adjusted|corrected|normed|scaled"
    r"|standard|score|matched|diff\w*|acquisition"
)
_AMOUNT = "scores?|total|sum|standard|standardi[sz]ed|std|scaled|raw|composite|index|est|estimated?"
_SUMMARY = "mean|avg|average|head|mm|power|jenkinson|rel|relative|abs|absolute|qc|mriqc|motion"
_OTHER_SUMMARY = (
    r"n|num\w*|count|perc\w*|pct|prop\w*|max\w*|min|median|sd|std|var|thr\w*|over|above|gt"
)
_FD = "(m|mean|avg)?fd(mean)?|frame wise displacement"
_IQ_TESTS = "wasi|wais|wisc|wppsi|kbit|k bit|nart|wtar|ravens?|rpm|leiter|shipley|cattell"
_IQ_USUAL = f"{_AMOUNT}|{_IQ_TESTS}|wechsler|abbreviated|scale|full|premorbid|i+|iv"
_NO_IQ = "type|version|name|date|form|edition|notes?|examiner|age|valid|image"
_DRUGS = (
    r"anti (psychotic|depressant|convulsant|epileptic)s?|ssris?|snris?|lithium|benzo(diazepine)?s?"
    "|(psycho)?stimulants?|methylphenidate|neuroleptics?|mood stabili[sz]ers?|l dopa|levodopa"
)
_DRUG_USUAL = (
    "status|use|taking|takes|any|currently|daily|day|dose|dosage|load|mg|total|eq|equiv|equivalents?"
    "|psych|psychiatric|psychoactive|psychotropic|naive|free|off"
)
_NO_DRUG = r"adherence|compliance|beliefs?|attitudes?|date|notes?|rt|conditions?|hx|meditat\w*"
_SCANNER_USUAL = "scanner|machine|device|head|receive|receiver|magnetic|mm|ms|sec|seconds|tesla"

#: The first that fits counts, and within a kind the earlier is the better.
_TOPICS = (
    _Topic(
        "site",
        "site",
        "sites?|cent(er|re)s?|institut(e|ion)|hospital|clinic|(scan|scanning|study|mri) location",
        r"recruit\w*|enrol\w*|research|clinical|medical|trial|scanner|contributing|source|index",
        f"{_BODILY}|{_AT_A_PLACE}|left|right|patients|in patient",
    ),
    _Topic("scanner", "software", "(scanner|software) (software|versions?|upgrade)", "versions?"),
    _Topic("scanner", "coil", "coils?", f"{_SCANNER_USUAL}|channels?", _BODILY),
    _Topic("scanner", "field", "field strength|tesla", _SCANNER_USUAL, _BODILY),
    _Topic("scanner", "voxel", "voxel (sizes?|dim(ension)?s?|resolution)|voxel", _SCANNER_USUAL),
    _Topic("scanner", "slices", "slice (thickness|gap|order)", _SCANNER_USUAL),
    _Topic("scanner", "timing", "(repetition|echo) time|multi band", "factor|acceleration|ms|sec"),
    _Topic("scanner", "timing", "t[re]", "ms|sec|seconds", spare=0),
    _Topic("scanner", "sequence", "(scan|mri|pulse|acq|acquisition) (sequence|protocol)", spare=0),
    _Topic(
        "scanner",
        "machine",
        "scanners?|manufacturers?|vendor|(device|mri) (serial|model)|station name|magnet",
        f"{_SCANNER_USUAL}|manufacturers?|vendor|model|make|brand|serial|system|index",
        f"{_BODILY}|{_AT_A_PLACE}|drug|motion|movement|outside|inside|in|out|pre|post|task",
    ),
    _Topic("motion", "mean_fd", _FD, _SUMMARY, f"{_OTHER_SUMMARY}|fractal", spare=3),
    _Topic("motion", "motion", "(head|mean) (motion|movement)|motion", _SUMMARY, spare=0),
    _Topic("motion", "rms", "(mean|rel|relative|abs|motion|movement) rmsd?|rmsd", _SUMMARY),
    _Topic("motion", "rms", "rms", f"{_SUMMARY}|movement|displacement", spare=0),
    _Topic("motion", "dvars", "dvars", f"{_SUMMARY}|std|nstd|vstd|standardi[sz]ed"),
    _Topic(
        "motion",
        "spikes",
        f"{_FD}|head (motion|movement)|motion|(scrubbed|censored) (volumes|frames)",
        f"{_SUMMARY}|{_OTHER_SUMMARY}|outliers?|spikes|volumes|frames|translation|rotation",
        spare=0,
        is_minor=True,
    ),
    _Topic("missing", "minutes", "minutes", never=r"(?!minutes)\w+", spare=0),
    _Topic(
        "age",
        "age_group",
        "age (group|grp|band|bin|range|bracket|cat|category|class|cohort)s?",
        never=_OTHER_AGES,
        is_minor=True,
    ),
    _Topic(
        "age",
        "age",
        "age|years old",
        "years?|yrs?|months?|mos?|weeks|days|chronological|exact|mprage|enrol+ment|consent|entry",
        _OTHER_AGES,
    ),
    _Topic(
        "sex",
        "sex",
        "sex|gender|(fe)?male",
        "biological|bio|birth|assigned|identity|(fe)?male|genetic",
        r"partners?|drive|risk\w*|engaging|hormones?|score|scale|total|role|dysphoria|orientation"
        r"|experimenter|rater|parent|sibling|faces?|stim\w*|age|abuse|same|opposite|matched",
    ),
    _Topic(
        "iq",
        "part",
        "n?[vp]iq|(non )?verbal iq|performance iq|iq (verbal|performance)",
        _IQ_USUAL,
        _NO_IQ,
        is_minor=True,
    ),
    _Topic(
        "iq",
        "iq",
        "(f|fs|ft)?iq|intelligence( quotient)?",
        f"{_IQ_USUAL}|general|fluid",
        f"{_NO_IQ}|emotional",
    ),
    _Topic("iq", "part", _IQ_TESTS, _IQ_USUAL, _NO_IQ, spare=3, is_minor=True),
    _Topic(
        "education",
        "education",
        "edu|educ(at)?|education(al)?|schooling|yoe"
        "|(years?|yrs) (of )?(school|ed)|school (years|yrs)",
        "years?|yrs?|level|highest|completed|attainment|degree|formal|total|full",
        r"mother\w*|father\w*|maternal|paternal|parent\w*|partner|spouse|special",
    ),
    _Topic(
        "education",
        "parents",
        "edu|educ|education",
        r"years?|yrs?|level|highest|mother\w*|father\w*|maternal|paternal|parent\w*",
        spare=0,
        is_minor=True,
    ),
    _Topic("medication", "names", "(medication|med|drug)s? (names?|list)", is_minor=True),
    _Topic(
        "medication",
        "medication",
        "(un)?medicat(ed|ions?)|meds|med (status|load|dose|use)|(on|any|current) med|psychotropics?"
        "|drug naive|cpze?|chlorpromazine|olanzapine eq\\w*|ledd",
        _DRUG_USUAL,
        _NO_DRUG,
    ),
    _Topic("medication", "medication", "med", _DRUG_USUAL, spare=0),
    _Topic("medication", "drug", _DRUGS, _DRUG_USUAL, f"{_NO_DRUG}|abuse|dependence|off"),
    _Topic(
        "diagnosis",
        "diagnosis",
        "diagnos(is|es|tic)|dx|group|grp|case control|(patient|disease|clinical|case) status"
        "|is patient|disorder",
        "group|status|primary|main|clinical|psychiatric|research|final|dsm|icd|iv|membership",
        "time|number",
        spare=0,
    ),
    _Topic("diagnosis", "subtype", "dsm|icd|subtype", "iv|tr", spare=0, is_minor=True),
)
#: Measures that only those who are ill have.
_CLINICAL = re.compile(
    r"\b(symptom\w*|severity|illness|disease|onset|episodes?|relapses?|hospitali[sz]ations?|dose"
    r"|dosage|treatment|duration|panss|sans|saps|bprs|ham ?[da]|hdrs|hrsd|madrs|ymrs|y ?bocs|caps"
    r"|ados|adi|updrs|edss|cgi|gaf|bdi|phq|qids)\b"
)
#: Names such as STUDYSITE and ageyrs are made of these.
_PARTS = re.compile(
    "(study|scanner|scanning|scan|site|center|centre|name|code|number|model|device|serial"
    "|manufacturers?|institution|acquisition|interview|mri|age|group|years|yrs|months|education"
    "|educat|educ|edu|level|mean|motion|head|power|coil|status|meds|med|current|sex|gender|birth|full"
    "|scale|score|log|id|at|of|in|iq|fd|dx|pt)"
)
_STOP = re.compile(r"[.,;:(\[]")


def words_of(name: str) -> list[str]:
    """A name's words, also where known ones are run together."""
    words: list[str] = []
    for word in split_words(name):
        parts = _PARTS.findall(word)
        words += parts if "".join(parts) == word else [word]
    return words


def telling_words(name: str) -> list[str]:
    """The words of a name that say what is measured."""
    return [word for word in words_of(name) if not re.fullmatch(_NEUTRAL, word)]


@cache
def meaning_of(name: str, description: str = "") -> Meaning | None:
    """What a column holds. Each line of ``description`` is a sidecar's account of it."""
    # The first clause names the thing; the rest gives its units, codes and caveats.
    clauses = [words_of(_STOP.split(line)[0]) for line in description.splitlines()]
    described = next((m for words in clauses if (m := _match(words)) and not m.doubt), None)
    if not (named := _match(words_of(name))):
        return described
    if described and described.kind == named.kind:
        return named._replace(doubt=0)
    other_sense = {"site": _BODILY, "age": "onset", "motion": "fractal"}.get(named.kind)
    if other_sense and any(re.fullmatch(other_sense, w) for words in clauses for w in words):
        return None
    return named


def names_mean_fd(name: str) -> bool:
    """Whether a column's name says that it holds the mean framewise displacement."""
    meaning = meaning_of(name)
    return meaning is not None and meaning.topic == "mean_fd"


def names_site_or_scanner(name: str, description: str = "") -> bool:
    """Whether a column surely says where, or on which machine, a subject was scanned."""
    meaning = meaning_of(name, description)
    return meaning is not None and meaning.topic in ("site", "machine") and not meaning.doubt


def is_clinical(name: str, description: str = "") -> bool:
    """Whether a column is one that healthy subjects lack by nature, such as a dose."""
    if meaning := meaning_of(name, description):
        return meaning.kind in ("medication", "diagnosis")
    return bool(_CLINICAL.search(" ".join(split_words(f"{name} {description}"))))


@cache
def _head(topic: _Topic) -> re.Pattern[str]:
    return re.compile(rf"\b({topic.head.replace(' ', ' ?')})\b")


def _match(words: list[str]) -> Meaning | None:
    text = " ".join(words)
    for order, topic in enumerate(_TOPICS):
        rest, n_heads = _head(topic).subn(" ", text)
        if not n_heads or any(re.fullmatch(topic.never, word) for word in rest.split()):
            continue
        known = f"{_NEUTRAL}|{topic.usual}"
        unknown = [word for word in rest.split() if not re.fullmatch(known, word)]
        # A prefix may be a questionnaire's, but "age at X" and "site of X" are about X.
        if any(re.search(rf"\b(at|of) (the )?{word}\b", text) for word in unknown):
            continue
        if len(unknown) <= topic.spare:
            return Meaning(topic.is_minor, len(unknown), order, topic.kind, topic.name)
    return None
