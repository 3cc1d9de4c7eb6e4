"""Tables and config files as people make them."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from bids_app.core.errors import DataError
from bids_app.inputs.cells import Codes, find_codes, holds_numbers
from bids_app.inputs.tables import numbers, read_table
from bids_app.study.targets import order_classes
from tests.inputs.support import GLM, QUICK, assert_same_maps, one, scores
from tests.support import Analysis

SEVERITY = (*QUICK, "--target", "severity", "--covariates", "sex", "age")


def as_text(table, separator="\t"):
    return table.to_csv(sep=separator, index=False, na_rep="n/a")


def european_excel(table, path):
    text = table.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    path.write_bytes(("sep=;\r\n" + text + ";;;\r\n;;;\r\n").encode("utf-8-sig"))


def typed_by_hand(table, path):
    lines = as_text(table.rename(columns=lambda name: name.replace("_", " ").title()), ",").split(
        "\n"
    )
    spaced = [line.replace(",", " , ") + " " for line in lines]
    path.write_text("Study 2, second wave\n\n# checked twice\n" + "\n\n".join(spaced))


def workbook(table, path):
    with pd.ExcelWriter(path.with_suffix(".xlsx")) as book:
        pd.DataFrame({"Notes": ["See the next sheet"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


def with_stray_quotes(table, path):
    rows = as_text(table).splitlines()
    remarks = ["remark", '"late" he said', '"', '"', *["-"] * len(rows)]
    path.write_text("\n".join(map("\t".join, zip(rows, remarks, strict=False))))


def as_r_writes(table, path, separator=" ", quoting=csv.QUOTE_NONNUMERIC):
    table = table.set_axis([str(row + 1) for row in range(len(table))])
    table.to_csv(path, sep=separator, quoting=quoting, index_label=False, na_rep="NA")


def as_r_writes_with_tabs(table, path):
    as_r_writes(table, path, "\t", csv.QUOTE_MINIMAL)


WAYS = (
    european_excel,
    typed_by_hand,
    workbook,
    with_stray_quotes,
    as_r_writes,
    as_r_writes_with_tabs,
)


@pytest.fixture
def people(twelve):
    return pd.read_table(twelve[0] / "participants.tsv")


@pytest.fixture
def bids(tmp_path):
    """A dataset that is only its tables."""
    (folder := tmp_path / "tables").mkdir()
    return folder


@pytest.fixture
def group(command, twelve, bids, tmp_path):
    """Analyse the twelve subjects' features with a participants table; returns what was said."""

    def run(table, *options, expect=0):
        (bids / "participants.tsv").write_text(as_text(table))
        options = ("--features-dir", twelve[1].folder, "--name", "a", "--overwrite", *options)
        call = command(bids, tmp_path / "out", "group", *QUICK, *options, expect=expect)
        return call.err + call.out, Analysis(tmp_path / "out/group/a")

    return run


@pytest.mark.parametrize("save", WAYS)
def test_participants_and_phenotypes_however_they_were_saved(analyse, twelve, people, bids, save):
    save(people[["participant_id", "age", "sex"]], bids / "participants.tsv")
    save(people[["participant_id", "severity"]][::-1], bids / "scores.csv")
    result = analyse(bids, twelve[1].folder, *SEVERITY, "--phenotypes", one(bids, "scores.*"))
    expected = analyse(twelve[0], twelve[1].folder, *SEVERITY, "--site", "none")
    pd.testing.assert_frame_equal(result.table("predictions"), expected.table("predictions"))


@pytest.mark.parametrize("save", WAYS)
def test_events_however_they_were_saved(extract, small, reference, save):
    table = pd.read_table(path := one(small, "*run-1_events.tsv"))
    path.unlink()
    save(table, path)
    assert_same_maps(reference, extract(small, *GLM))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("10,216|12,5|\N{MINUS SIGN}3,25", [10.216, 12.5, -3.25]),
        ("1,234.5|1 234|1'000|1.234.567,8", [1234.5, 1234, 1000, 1234567.8]),
        ("20,000|1,250.5|1.125", [20000, 1250.5, 1.125]),
        ("20.000|1.250,5|1,125", [20000, 1250.5, 1.125]),
        ("1.234|2.5|1e-3", [1.234, 2.5, 0.001]),
        ("-|?|NA|#N/A|7", [np.nan] * 4 + [7]),
        ("1,234|17", "line 2: '1,234' in column 'x' could have decimals or thousands"),
        ("2,5|1.234", "line 3: '1.234' in column 'x' could have decimals or thousands"),
        ("2|3 kg", "line 3: '3 kg' in column 'x' is not a number"),
        ("2|#DIV/0!", "line 3: '#DIV/0!' in column 'x' is not a number"),
    ],
)
def test_numbers_are_read_or_their_place_is_named(tmp_path, cells, expected):
    (path := tmp_path / "t.tsv").write_text(
        "id\tx\n" + "".join(f"a\t{c}\n" for c in cells.split("|"))
    )
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            numbers(read_table(path)["x"], path)
    else:
        np.testing.assert_allclose(numbers(read_table(path)["x"], path), expected)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"id,age\n01,30\n02,3,5\n", "line 3: more values than the 2 column names"),
        ("t.csv", b"id,age,y,iq\n1,30,5,99\n2,6,112\n", "line 3: 3 cells where 4 are expected"),
        ("t.csv", b"id,y,iq\n1,5,99,\n2,112,\n3,4,90,\n", "line 3: 3 cells where 4 are"),
        ("t.csv", b"id,y,iq\n1,5,\n2,3,5,\n3,4,90\n", "line 3: 4 cells where 3 are"),
        ("t.csv", b"id,y,note\n1,5,late\n2,ill\n", "line 3: 2 cells where 3 are"),
        ("t.csv", b"id,y\n1,5,30\n2,9,41\n3,4,22\n", "line 2: more values than the 2"),
        ("t.csv", b'id,age\n01,"30\n02,35\n', "line 2: unexpected end of data"),
        ("t.csv", b"id,town\n01,K\xf6ln\n", "line 2: not UTF-8"),
        ("t.csv", b"id,iq,IQ\n01,90,100\n", "two different columns named 'IQ'"),
        ("t.csv", b"name,iq\nAl,90\n", "no column participant_id"),
        ("t.xlsx", b"id,iq\n", "not a readable Excel workbook"),
        ("t.xls", b"\xd0\xcf", "Save it as .xlsx"),
    ],
)
def test_a_faulty_table_is_named_with_its_cause(group, people, bids, name, content, cause):
    (bids / name).write_bytes(content)
    said, _ = group(people, "--phenotypes", bids / name, expect=65)
    assert str(bids / name) in said and cause in said


def test_spellings_of_ids_and_labels(group, people):
    expected = scores(group(people)[1])
    ids = ["1", "02", "SUB-03", " sub-04 ", "sub_05", "sub06", "7.0", "sub-008"]
    people.loc[:7, "participant_id"] = ids
    people["group"] = people["group"].replace({"control": "Never-Depressed Control"})
    people.loc[[0, 1], "group"] = ["never-depressed  control", "Patient. "]
    _, result = group(pd.concat([people, people[3:5]]))
    assert result.metrics["target"]["counts"] == {"Never-Depressed Control": 6, "patient": 6}
    np.testing.assert_allclose(scores(result), expected)


def test_nobody_is_dropped_silently_and_losses_are_counted_by_class(group, people):
    people.loc[1, "group"] = None
    people.loc[12] = people.loc[3].replace({"sub-04": "sub-13"})
    _, result = group(people[1:])
    assert result.metrics["excluded"] == {
        "sub-01": "not in participants.tsv",
        "sub-02": "group is missing",
        "sub-13": "no features",
    }
    assert result.metrics["excluded_by_class"] == {"control": 0, "patient": 1}


def test_rows_that_contradict_each_other_are_refused_when_their_column_is_used(group, people):
    twice = pd.concat([people, people[2:3].assign(severity=9)])
    assert "line 14: sub-03 has '9.0' in column 'severity'" in group(twice, *SEVERITY, expect=65)[0]
    assert group(twice)[1].metrics["n_subjects"] == 12


def test_ages_as_ranges(group, people):
    people["age"] = ["18-38", "89+", ">70", *map(str, people["age"][3:])]
    said, result = group(people, "--target", "age")
    assert "such as 18-38, read as 28" in said
    assert result.table("samples")["observed"][:3].tolist() == [28, 89, 70]


def test_numbers_that_are_codes_are_categories(group, people, bids):
    codes = np.arange(12) % 3 + 1
    people = people.assign(
        DX_code=codes, ScannerSerialNumber=35343.0 + codes, age_at_diagnosis=codes, arm2=codes
    )
    (bids / "participants.json").write_text('{"arm2": {"Levels": {"1": "a", "2": "b", "3": "c"}}}')
    said, result = group(people, "--target", "dx code", "--audit", *people.columns[-3:])
    assert result.metrics["target"]["classes"] == ["1", "2", "3"]
    assert "ScannerSerialNumber: categories (35344, 35345, 35346)" in said
    assert "age_at_diagnosis: numbers" in said and "arm2: categories (1 = a, " in said


def test_phenotype_folder_and_exclusion_column(group, people, bids):
    (bids / "phenotype").mkdir()
    (bids / "phenotype/visit.tsv").write_text(
        as_text(people[["participant_id"]].assign(age=np.arange(12)))
    )
    (bids / "phenotype/unfetched.tsv").symlink_to("../.git/annex/objects/x")
    people["exclusion"] = np.arange(12) // 10
    said, result = group(people, "--target", "visit.age")
    assert result.table("samples")["observed"].tolist() == list(range(12))
    assert "'exclusion' is unused. It has 0 (10 subjects), 1 (2 subjects)" in said
    said, result = group(people, "--exclude", "Exclusion=1")
    assert "unused" not in said and result.metrics["n_subjects"] == 10
    assert "datalad get" in group(people, "--target", "iq", expect=64)[0]


@pytest.mark.parametrize(
    ("options", "meant"),
    [
        (("--target", "severty"), "severity"),
        (("--classes", "control", "patinet"), "patient"),
        (("--conditions", "faildStop"), "failedStop"),
        (("--include", "site=nort"), "north"),
        (("--covariate", "age"), "--covariates"),
        (("--cv", "leave-one-ot"), "leave-one-out"),
    ],
)
def test_a_misspelling_gets_a_suggestion(group, people, options, meant):
    assert f"Did you mean '{meant}'?" in group(people, *options, expect=64)[0]


def test_a_config_file_typed_by_hand(extract, small, tmp_path):
    text = '\r\n  Features = "GLM "\r\n\r\n"smoothing fwhm" = "20,5"\r\nnoise-model = "OLS"\r\n'
    (config := tmp_path / "my.toml").write_bytes(text.encode("utf-8-sig"))
    expected = extract(small, *GLM, "--smoothing-fwhm", "20.5", "--noise-model", "ols")
    assert_same_maps(expected, extract(small, "--config", config))
    for text, cause in {
        "smothing_fwhm = 4": "Did you mean 'smoothing_fwhm'",
        "hrf = 'spm'\nsmoothing_fwhm = 4,5": "line 2",
        "[features]\nhrf = 'spm'": "under no [features]",
        "HRF = 'spm'\nhrf = 'glover'": "sets 'hrf' twice",
    }.items():
        config.write_text(text)
        said = extract(small, "--config", config, expect=64).said
        assert str(config) in said and cause in said


def test_a_derivative_may_carry_its_own_participants(command, twelve, tmp_path):
    derived = shutil.copytree(twelve[0] / "derivatives/fmriprep", tmp_path / "fmriprep")
    (derived / "sourcedata/raw").mkdir(parents=True)
    shutil.copy(twelve[0] / "participants.tsv", derived)
    call = command(derived, tmp_path / "out", "group", "--features-dir", twelve[1].folder, *QUICK)
    assert "6 control, 6 patient" in call.out


def test_codes_units_and_short_words_mean_what_people_mean(twelve, people, bids, analyse):
    def result(table):
        table.to_csv(bids / "participants.tsv", sep="\t", index=False, na_rep="n/a")
        return scores(analyse(bids, twelve[1].folder, *SEVERITY))

    gap = people.index % 5 == 0
    plain = people.assign(
        age=people["age"].mask(gap), severity=people["severity"].mask(people.index == 1)
    )
    in_words = people["sex"].map({"F": "female", "M": "Male"}).where(people.index % 2 == 0)
    for written in (
        plain.fillna({"age": 999, "severity": -9999}),
        plain.assign(age=people["age"].map("{:03}Y".format).mask(gap, "?")),
        plain.assign(sex=in_words.fillna(people["sex"])),
    ):
        np.testing.assert_allclose(result(written), result(plain), atol=1e-5)


def describe_levels(bids, column, levels):
    (bids / "participants.json").write_text(json.dumps({column: {"Levels": levels}}))


@pytest.mark.parametrize("word", ["NA", "null"])
def test_a_word_for_missing_is_a_category_if_the_sidecar_gives_it_a_meaning(
    group, people, bids, word
):
    people["region"] = np.resize(["EU", "AS", word], len(people))
    said, result = group(people, "--target", "region")
    assert result.metrics["target"]["counts"] == {"AS": 4, "EU": 4}
    assert f"with {word} as missing" in said and "Levels in participants.json" in said
    assert "was read as missing" in group(people, "--include", f"region={word}", expect=64)[0]

    describe_levels(bids, "region", {word: "Not available"})
    assert group(people, "--target", "region")[1].metrics["n_subjects"] == 8
    describe_levels(bids, "region", {word: "North America"})
    counts = group(people, "--target", "region")[1].metrics["target"]["counts"]
    assert counts == {"AS": 4, "EU": 4, word: 4}


def test_none_is_a_category_among_words_and_named_as_missing_among_numbers(group, people):
    people["drug"] = np.resize(["None", "lithium"], len(people))
    people["dose"] = ["None", *range(10, 120, 10)]
    said, result = group(people, "--target", "drug", "--audit", "dose")
    assert result.metrics["target"]["counts"] == {"None": 6, "lithium": 6}
    assert "dose: numbers from 10 to 110, with None as missing" in said


def test_a_code_that_the_sidecar_calls_missing_is_no_number(group, people, bids):
    people.loc[0, "age"] = -9999
    describe_levels(bids, "age", {"-9999": "Missing"})
    assert group(people, "--target", "age")[1].metrics["excluded"] == {"sub-01": "age is missing"}


SCORES, AGES = list(range(30)), list(range(18, 66))


@pytest.mark.parametrize(
    ("column", "values", "codes"),
    [
        *(("y", SCORES, [code]) for code in (99, 88, 77, 888, 999, 99.9, -9, -99, -888, 9998)),
        ("y", SCORES, [97, 98, 99]),
        ("y", SCORES, [-7, -8, -9, 888]),
        ("y", range(100, 304, 7), [999]),
        ("y", [0, 1], [99]),
        ("y", range(1, 6), [99]),
        ("age", AGES, [99, -1]),
        ("change", range(-20, 21), [-99, 99]),
        ("volume", range(1_200_000, 1_800_000, 20_000), [999]),
        ("y", ["18-25", "26-35", "36-45"], [888]),
        ("iq", [*range(70, 131, 3), 88, 99], []),
        ("iq", [72, 75, 80, 81, 85, 90, 99], []),
        ("iq", [99, *range(112, 140)], []),
        ("percentile", [*range(5, 96, 5), *[99] * 20], []),
        ("y", [-9, -5, -3, -2, 0, 1, 4, 8], []),
        ("HAMD_change", [-9, *SCORES], []),
        ("handedness", [-88, *range(40, 101, 10)], []),
        ("drinks", [0, 0, 0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 56, 99], []),
        ("y", [-1, 0, 1, 2] * 10, []),
        ("y", [999, 640, -99, -120], []),
    ],
)
def test_codes_are_told_from_real_numbers(column, values, codes):
    cells = map(str, [*values, *codes])
    assert find_codes(column, cells, {}) == Codes(missing=frozenset(map(str, codes)))


def test_published_tables_have_no_code_but_their_own(data):
    found = set()
    for path in (*data.glob("**/participants.tsv"), *data.glob("abide/Phenotypic*.csv")):
        for column, cells in read_table(path).items():
            codes = find_codes(column, cells, {})
            found |= {float(text) for text in codes.missing | codes.doubtful}
    assert found == {-9999}


@pytest.mark.parametrize("code", [99, 888, -9])
def test_a_code_is_no_target_unless_the_sidecar_calls_it_real(group, people, bids, code):
    people["y"] = [code, code, *range(10, 20)]
    said, result = group(people, "--target", "y")
    assert result.table("samples")["observed"].tolist() == list(range(10, 20))
    assert result.metrics["excluded"] == dict.fromkeys(("sub-01", "sub-02"), "y is missing")
    assert f"y: numbers from 10 to 19, with {code} as missing" in said
    assert group(people, "--exclude", f"y={code}")[1].metrics["n_subjects"] == 10
    describe_levels(bids, "y", {str(code): {"Description": "As measured"}})
    assert group(people, "--target", "y")[1].table("samples")["observed"][0] == code


def test_a_number_that_may_be_a_code_is_left_to_the_user(group, people, bids):
    people["y"] = [9, 9, 9, *np.resize([1, 2, 3, 4, 5], 9)]
    said, _ = group(people, "--target", "y", expect=65)
    assert "9 in column 'y' (sub-01, sub-02, sub-03)" in said and "--exclude y=9" in said
    assert group(people, "--target", "y", "--exclude", "y=9")[1].metrics["n_subjects"] == 9
    for meaning, n_subjects in (("Don't know", 9), ("Nine times", 12)):
        describe_levels(bids, "y", {"9": meaning})
        assert group(people, "--target", "y")[1].metrics["n_subjects"] == n_subjects


def test_a_site_may_have_any_number(group, people):
    people["clinic"] = np.resize([1, 1, 2, 2, 88, 88], 12)
    assert group(people, "--site", "clinic")[1].metrics["n_subjects"] == 12


@pytest.mark.parametrize(
    "text",
    [
        '"participant_id" "y" "note"\n"7" "sub-01" 5 "a \\"b\\" c"\n"3" "sub-02" 6 NA\n',
        '"y" "note"\n"sub-01" 5 "a b"\n"sub-02" 6 NA\n',
        '"","y"\n"sub-01",5\n"sub-02",6\n',
        "y\tparticipant_id\tnote\n1\t5\tsub-01\t\n2\t6\tsub-02\t\n",
        "participant_id\ty\tnote\nsub-01\t5\nsub-02\t6\tlate\n",
        "participant_id\ty\nsub-01\t5\t\nsub-02\t6\n",
    ],
)
def test_uneven_rows_whose_meaning_is_clear(tmp_path, text):
    (path := tmp_path / "t.txt").write_text(text)
    table = read_table(path, ["participant_id"])
    assert table[["participant_id", "y"]].to_numpy().tolist() == [["sub-01", "5"], ["sub-02", "6"]]


def test_types_go_by_whole_words(group, people):
    cells = list("0123456")
    for name in ("selfHarm", "Self harm", "stereotypy", "embrace", "sexual_desire", "mdx", "trace"):
        assert holds_numbers(name, cells, ()), name
    for name in ("scanner_anxiety", "center_distance", "gender_dysphoria", "social_status"):
        assert holds_numbers(name, cells, ()), name
    for name in ("scanner_model", "site_id", "dx_baseline", "sex at birth", "group_t1", "siteid"):
        assert not holds_numbers(name, cells, ()), name
    for name in ("study_arm", "StudyArm", "DXGroup", "Marital status", "subtype", "StudySite"):
        assert not holds_numbers(name, cells, ()), name
    said, result = group(people.assign(self_harm=np.arange(12) % 7), "--target", "self_harm")
    assert "self_harm: numbers from 0 to 6" in said
    assert result.table("samples")["observed"].tolist() == [n % 7 for n in range(12)]


@pytest.mark.parametrize(
    "classes",
    [
        *(
            "HCs|ASD",
            "NonDepressed|Depressed",
            "nonresponder|Good responder",
            "not anxious|anxious",
        ),
        *("no ε4|ε4", "no ε4|APOE ε4", "noMDD|MDD", "nofear|fear", "with no PTSD|PTSD"),
        *("without aura|aura", "w/o aura|aura", "unaffected|affected", "unwell|well"),
        *("NeverSmoker|Current", "HIV negative|HIV", "neg|AD", "seronegative|exposed"),
        *("APOE4-|APOE4+", "Aβ\N{MINUS SIGN}|Aβ+", "A-T-|A+T-|A+T+", "-|+", "-ve|+ve"),
        *("pain absent|pain", "drug-free|drug", "normal|abnormal", "typical|atypical"),
        *("healthy|Unhealthy", "control|NonResponder|Responder", "HC|non-HC", "N|A"),
        *("diurnal|nocturnal", "bipolar|unipolar", "AD|at-risk", "-1|1", "2|10", "bad|notable"),
    ],
)
def test_those_who_lack_a_trait_come_first(classes):
    assert order_classes(classes.split("|"), {}) == classes.split("|")


def test_the_positive_class_by_its_name_or_its_meaning(group, people, bids):
    patient = people["group"] == "patient"
    expected = scores(group(people)[1])
    _, result = group(people.assign(group=np.where(patient, "Depressed", "NonDepressed")))
    np.testing.assert_allclose(scores(result), expected)
    levels = {"1": {"Description": "Autism", "TermURL": "x"}, "2": {"Description": "Control"}}
    describe_levels(bids, "group", levels)
    said, result = group(people.assign(group=np.where(patient, 1, 2)))
    assert "categories (1 = Autism, 2 = Control)" in said
    np.testing.assert_allclose(scores(result), expected)


def test_a_covariate_that_cannot_be_removed_is_refused(twelve, people, bids, command, tmp_path):
    people.assign(scanned=[f"2020-01-{n + 1:02}" for n in people.index]).to_csv(
        bids / "participants.tsv", sep="\t", index=False
    )
    options = ("--features-dir", twelve[1].folder, "--covariates", "scanned")
    assert "2020-01-01" in command(bids, tmp_path / "out", "group", *options, expect=65).err
