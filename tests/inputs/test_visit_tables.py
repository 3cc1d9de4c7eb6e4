"""Subjects' tables with visits, the names of their columns, comparisons and families."""

import json

import numpy as np
import pytest

from bids_app.core.errors import DataError, UsageError
from bids_app.inputs.phenotypes import Phenotypes, visit_id
from bids_app.settings.model import Settings
from bids_app.settings.options import Criterion, parse_criterion

NAN = np.nan
SUBJECTS = ["sub-01", "sub-02", "sub-03"]
LONG = """participant_id,session_id,hamd,sex,state
sub-01,ses-pre,20,F,ill
sub-01,ses-post,10,n/a,well
sub-02,ses-pre,24,M,ill
sub-02,ses-post,21,male,ill
sub-03,ses-pre,18,F,ill
sub-03,ses-post,n/a,n/a,n/a
"""


@pytest.fixture
def read(tmp_path):
    """Write these files, with commas as tabs, and read them."""

    def read(files, visits=(), subjects=SUBJECTS, **options):
        for name, text in (
            {"participants.tsv": files} if isinstance(files, str) else files
        ).items():
            path = tmp_path / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(text if name.endswith(".json") else text.replace(",", "\t"))
        extra = sorted(tmp_path.glob("*.txt"))
        settings = Settings(bids_dir=tmp_path, output_dir=tmp_path, phenotypes=extra, **options)
        phenotypes = Phenotypes(tmp_path, subjects, settings)
        phenotypes.use_visits(dict.fromkeys(subjects, visits))
        return phenotypes

    return read


def same(series, expected):
    np.testing.assert_equal(series.tolist(), expected)


def sessions_files(text=LONG):
    header, *rows = (line.split(",", 1) for line in text.splitlines())
    return {
        f"{subject}/{subject}_sessions.tsv": "\n".join(
            [header[1], *(rest for who, rest in rows if who == subject)]
        )
        for subject in SUBJECTS
    }


def one_row_each(**columns):
    """A table of these columns, and its subjects."""
    rows = list(zip(*columns.values(), strict=True))
    subjects = [f"sub-{number:02}" for number in range(1, len(rows) + 1)]
    lines = [",".join(map(str, (who, *row))) for who, row in zip(subjects, rows, strict=True)]
    return {"files": "\n".join([",".join(["id", *columns]), *lines]), "subjects": subjects}


@pytest.mark.parametrize(
    "files",
    [
        LONG,
        sessions_files(),
        {"sessions.tsv": LONG},
        {"phenotype/hamd.tsv": LONG},
        {"a.txt": LONG.replace("participant_id,session_id", "BIDS_ID,Time point")},
        LONG.replace("session_id", "eventname").replace("ses-", "").replace("2,pre", "2,PRE"),
        LONG.replace(",session_id", "").replace(",ses-", "_ses-"),
    ],
)
def test_visits_wherever_they_are_written(read, files):
    phenotypes = read(files, ["post"])
    assert phenotypes.columns == ["hamd", "sex", "state"]
    same(phenotypes.values("hamd"), [10, 21, NAN])
    same(phenotypes.values("hamd@pre"), [20, 24, 18])
    same(phenotypes.values("hamd@post - hamd@pre"), [-10, -3, NAN])
    same(phenotypes.values("sex"), ["F", "male", "F"])
    assert [phenotypes.varies_by_visit(n) for n in ("hamd", "sex", "hamd@pre")] == [1, 0, 0]


@pytest.mark.parametrize(
    ("written", "scanned"),
    [("1", "01"), ("1.0", "001"), ("SES_V1", "v01"), ("year_1_arm_1", "year1Arm1"), ("0", "00")],
)
def test_spellings_of_a_session(read, written, scanned):
    same(read(LONG.replace("ses-pre", written), [scanned]).values("hamd"), [20, 24, 18])


@pytest.mark.parametrize(("first", "second"), [("1", "-1"), ("1.5", "15"), ("1.5", "1.05")])
def test_sessions_that_only_look_alike(read, first, second):
    phenotypes = read(LONG.replace("ses-pre", first).replace("ses-post", second))
    same(phenotypes.values(f"hamd@{second} - hamd@{first}"), [-10, -3, NAN])


def test_a_loose_name_is_a_column_unless_it_tells_rows_apart(read):
    phenotypes = read("id,wave,iq\n1,1,90\n2,2,100\n2,2,100\n3,1,110")
    same(phenotypes.categories("wave"), ["1", "2", "1"])
    with pytest.raises(UsageError, match="no visits"):
        phenotypes.column("iq@1")


def test_one_row_for_each_subject_just_works(read):
    table = "id,session_id,iq\n1,a,90\n2,b,100\n3,a,110"
    same(read(table, ["other"]).values("iq"), [90, 100, 110])
    with pytest.raises(DataError, match="Keep one"):
        read({"participants.tsv": table, "a.txt": "id,iq\n1,91"}).values("iq")


def test_several_visits(read):
    phenotypes = read(LONG, ["pre", "post"])
    same(phenotypes.values("hamd"), [15, 22.5, 18])
    same(phenotypes.matches("hamd", "22,5"), [False, True, False])
    with pytest.raises(UsageError, match=r"both ill and well .* sub-01.*state@pre"):
        phenotypes.values("state")
    phenotypes.use_visits({"sub-02": ["pre", "post"]})
    assert phenotypes.values("state")["sub-02"] == "ill"


@pytest.mark.parametrize("sessions", ["change", "separate"])
def test_the_first_visit_stands_for_the_subject(read, sessions):
    same(read(LONG, ["post", "pre"], sessions=sessions).values("hamd"), [10, 21, NAN])


@pytest.mark.parametrize("visits", [(), ["1"]])
def test_a_visit_must_be_named_if_none_was_scanned(read, visits):
    phenotypes = read(LONG, visits)
    with pytest.raises(UsageError, match=r"COL@SESSION.*pre, post"):
        phenotypes.values("hamd")
    same(phenotypes.values("sex"), ["F", "male", "F"])
    assert phenotypes.describe(["hamd", "state"]) == "hamd: numbers; state: categories"


def test_the_view_by_visit(read):
    phenotypes = read({"participants.tsv": "id,iq\n1,90\n2,95\n3,99", **sessions_files()})
    view = phenotypes.by_visit()
    phenotypes.use_visits({"sub-01": ["pre", "post"], "sub-03": ["post"]})
    phenotypes.add("fd", {"sub-01": 0.2, visit_id("sub-01", "pre"): 0.1, "sub-03_ses-post": 3}, "")
    assert list(view.values("iq").index) == ["sub-01_ses-pre", "sub-01_ses-post", "sub-03_ses-post"]
    same(view.values("iq"), [90, 90, 99])
    same(view.values("hamd - hamd@pre"), [0, -10, NAN])
    same(view.values("state"), ["ill", "well", ""])
    same(view.matches("participant_id", "1"), [True, True, False])
    same(view.numbers("fd"), [0.1, 0.2, 3])
    same(phenotypes.numbers("fd"), [0.2, NAN, 3])
    same(phenotypes.numbers("fd@pre"), [0.1, NAN, NAN])


def test_a_column_of_both_subjects_and_visits(read):
    files = {"participants.tsv": "id,hamd\n1,1\n2,2\n3,3\n4,4", **sessions_files()}
    subjects = [*SUBJECTS, "sub-04"]
    # A baseline must not stand in for the visit that somebody missed.
    same(read(files, ["post"], subjects).values("hamd"), [10, 21, NAN, 4])
    same(read(files, ["post"], subjects).values("hamd@pre"), [20, 24, 18, NAN])
    same(read(files, (), subjects).values("hamd"), [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"sessions.tsv": LONG, "a.txt": "id,session_id,hamd\n1,post,11"}, "at visit ses-post"),
        (LONG.replace("session_id", "when"), "column session_id"),
        (LONG.replace("sub-02,ses-post", "sub-02,"), "line 5: sub-02 .* no visit"),
        ("id,visit,hamd\n1,pre,1\n,post,2\n2,pre,3\n,post,4\n3,pre,5", "has no participant_id"),
    ],
)
def test_rows_that_cannot_be_placed(read, files, cause):
    with pytest.raises(DataError, match=cause):
        read(files, ["post"]).values("hamd")


@pytest.mark.parametrize("text", ["", "hamd\n3", "session_id,hamd\npre,1,2", "/annex/objects/x"])
def test_a_faulty_sessions_file_matters_only_where_it_is_needed(read, text):
    files = {**sessions_files(), "sub-02/sub-02_sessions.tsv": text}
    files["participants.tsv"] = "id,sex\n1,F\n2,M\n3,F"
    phenotypes = read(files, ["pre"])
    same(phenotypes.values("sex"), ["F", "M", "F"])
    with pytest.raises(DataError, match=r"sub-02_sessions\.tsv"):
        phenotypes.numbers("hamd")
    same(read(files, ["pre"], exclude=["participant_id=2"]).numbers("hamd"), [20, NAN, 18])


def test_sidecars_are_inherited(read):
    files = sessions_files(LONG.replace("21", "9"))
    files["sessions.json"] = json.dumps({"hamd": {"Levels": {"9": "Missing"}}})
    files["sub-01/sub-01_sessions.json"] = json.dumps({"state": {"Levels": {"ill": "Depressed"}}})
    phenotypes = read(files)
    same(phenotypes.numbers("hamd@post"), [10, NAN, NAN])
    same(phenotypes.matches("hamd@post", "9"), [False, True, False])
    assert phenotypes.meanings("state@pre") == {"ill": "Depressed"}


def test_types_go_by_all_visits_and_by_the_options(read):
    assert read(LONG).is_numeric("hamd@post")  # It has only two values there.
    phenotypes = read(LONG, categorical=["hamd@ses-post", "hamd@post-hamd@pre"], numeric=["hamd"])
    same(phenotypes.values("hamd@post"), ["10", "21", ""])
    same(phenotypes.values("hamd@post - hamd@pre"), ["-10", "-3", ""])
    assert phenotypes.is_numeric("hamd@pre")


@pytest.mark.parametrize("minus", ["-", " -", " \N{MINUS SIGN} ", "\N{EN DASH}"])
def test_spellings_of_a_difference(read, minus):
    phenotypes, name = read(LONG), f"HAMD@ses-Post{minus}hamd @ pre"
    assert phenotypes.column(name) == "hamd@post - hamd@pre"
    assert phenotypes.has(name)
    assert phenotypes.base_columns(name) == {"hamd"}
    assert phenotypes.describe([name]) == "hamd@post - hamd@pre: numbers from -10 to -3"


def test_a_real_column_wins(read):
    phenotypes = read("id,a,b,c,a - b,b_c,a-c,c-b,x@y\n1,1,2,4,7,8,9,3,5")
    firsts = [phenotypes.numbers(name).iloc[0] for name in ("A - B", "b - c", "a-c", "x@y")]
    assert firsts == [7, -2, 9, 5]
    with pytest.raises(UsageError, match="could be 'a - c-b' or 'a-c - b'"):
        phenotypes.column("a-c-b")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("hamb@pre", "Did you mean 'hamd'"),
        ("hamd@week4", "pre, post"),
        ("hamd@post - hamb@pre", "Did you mean 'hamd'"),
        ("hamd@ses-post-hamd@ses-per", "visit 'ses-per'"),
        ("hamd@pre - sex", "needs numbers, and 'sex' has categories"),
    ],
)
def test_a_faulty_name_gets_advice(read, name, advice):
    with pytest.raises(UsageError, match=advice):
        read(LONG).values(name)


def test_patterns(read):
    phenotypes = read({"participants.tsv": "id,v[1],v1,s*\n1,1,2,3", "sessions.tsv": LONG})
    assert phenotypes.expand(["hamd", "V*", "v1", "s*"]) == ["hamd", "v[1]", "v1", "s*"]
    assert phenotypes.expand(["v[*"]) == ["v[1]"]
    assert phenotypes.expand(["*a*@POST"]) == ["hamd@post", "state@post"]
    assert phenotypes.expand(["hamd@*"]) == ["hamd@pre", "hamd@post"]
    assert phenotypes.expand(["h*@post - h*@pre"]) == ["hamd@post - hamd@pre"]
    for pattern in ("x*", "v*@pre", "v?", "h* - v1"):
        with pytest.raises(UsageError):
            phenotypes.expand([pattern])


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("age >= 18", ("age", ">=", "18")),
        ("age≤18", ("age", "<=", "18")),
        ("a@2 - a@1<-3", ("a@2 - a@1", "<", "-3")),
        ("site == A", ("site", "=", "A")),
        ("age=>18", ("age", "=", ">18")),
        ("group=a>=b", ("group", "=", "a>=b")),
        ("age>65=yes", ("age>65", "=", "yes")),
    ],
)
def test_criteria_are_parsed(text, parts):
    assert parse_criterion(text) == parse_criterion(str(Criterion(*parts))) == parts


@pytest.mark.parametrize("text", ["age", "age>", ">=3", "18<age<65", "18<age<=65", "18<=age<65"])
def test_what_is_no_criterion(text):
    with pytest.raises(ValueError, match="age>=18"):
        parse_criterion(text)


COMPARED = "id,age,dose,site,twice\n1,17.5,<5,A,0\n2,30,high,B,1\n3,n/a,low,n/a,1\n4,41,low,B,0"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age>17,5", [0, 1, 0, 1]),
        ("age<=17.5", [1, 0, 0, 0]),
        ("age!=30", [1, 0, 0, 1]),
        ("age!=n/a", [1, 1, 0, 1]),
        ("site!=a", [0, 1, 0, 1]),
        ("twice>0", [0, 1, 1, 0]),
        ("dose=<5", [1, 0, 0, 0]),
        ("participant_id!=2", [1, 0, 1, 1]),
    ],
)
def test_comparisons(read, text, expected):
    phenotypes = read(COMPARED)  # The last subject has no features.
    flags = phenotypes.meets(parse_criterion(text))
    assert list(flags.index) == phenotypes.everybody
    same(flags, expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("age=>18", "'age>=18'"),
        ("site>1", "needs numbers"),
        ("age>old", "plain number"),
        ("age>1,200", "plain number"),
        ("site!=C", "no 'site' value"),
    ],
)
def test_comparisons_that_mean_nothing(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(COMPARED).meets(parse_criterion(text))


def test_a_comparison_settles_a_doubtful_code_only_by_leaving_it_out(read):
    table = one_row_each(score=[1, 2, 3, 4, 5] * 6 + [9] * 4)
    for options in ({"exclude": ["score>=9"]}, {"include": ["score<9"]}):
        assert read(**table, **options).numbers("score").max() == 9
    with pytest.raises(DataError, match="may be a code"):
        read(**table, include=["score>2"]).meets(parse_criterion("score>2"))


PAIRS = [number // 2 + 90 for number in range(40)]


@pytest.mark.parametrize(
    "name",
    [
        *("family_id", "FamilyID", "famid", "family", "rel_family_id", "FID", "Family number"),
        *("twin_pair_id", "sibship", "household_id", "pedigree"),
    ],
)
def test_a_family_column_is_found(read, name):
    phenotypes = read(**one_row_each(**{name: PAIRS}))
    assert phenotypes.family_column() == name
    same(phenotypes.values(name), list(map(str, PAIRS)))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, PAIRS) for name in ("family_history", "family_income", "family_size", "fam_hx")),
        ("family", ["yes", "no"] * 20),
        ("family", ["nuclear", "single", "extended"] * 4),
        ("family", [number / 7 for number in range(40)]),
        ("family", np.random.default_rng(0).normal(20, 5, 60).round().tolist()),
        ("household", [1, 2, 3, 4, 5] * 8),
        ("family_id", [1, 2, 3] * 20),
        ("FID", [0] * 40),
    ],
)
def test_what_is_no_family_column(read, name, values):
    assert read(**one_row_each(**{name: values})).family_column() is None


def test_relatives_need_not_be_listed_together(read):
    families = np.random.default_rng(0).permutation(np.repeat(range(40), [1, 2, 2, 5] * 10))
    assert read(**one_row_each(family=families.tolist())).family_column() == "family"


def test_the_chosen_family_column_holds_identifiers(read):
    table = one_row_each(kin=[*range(1, 20), 99, 99])
    assert read(**table, family_id="kin").values("kin").iloc[-1] == "99"


def test_several_family_columns(read):
    alike = one_row_each(famid=PAIRS, household_id=[f"H{number}" for number in PAIRS])
    assert read(**alike).family_column() == "famid"
    with pytest.raises(UsageError, match="--family-id"):
        read(**one_row_each(famid=PAIRS, household_id=range(40))).family_column()
