import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app.core.parallel import Workers
from bids_app.core.samples import Target
from bids_app.settings.model import Settings
from bids_app.study.cohort import assemble_cohort
from bids_app.study.loading import load_samples
from bids_app.study.study import Study, define_study
from bids_app.validation.audit.confounders import find_confounders
from bids_app.validation.audit.differences import other_differences
from bids_app.validation.audit.file_facts import file_facts

N = 60
ROW = np.arange(N)
ILL = ROW % 2
GROUP = np.array(["control", "patient"])[ILL]
SUBJECTS = [f"sub-{number + 1:02}" for number in ROW]
QUICK = ("--repeats", "2", "--permutations", "0")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def dataset(tmp_path):
    """Writes these columns, and maps of noise plus each subject's ``shift`` at ``voxel_mm``."""

    def write(columns, shift=0 * ROW, voxel_mm=3 + 0 * ROW):
        root, noise = tmp_path / "bids", np.random.default_rng(1)
        pattern = noise.normal(size=(6, 6, 6))
        for subject, amount, mm in zip(SUBJECTS, shift, voxel_mm, strict=True):
            (folder := root / "maps" / subject / "func").mkdir(parents=True, exist_ok=True)
            values = (noise.normal(size=pattern.shape) + amount * pattern).astype("f4")
            name = f"{subject}_task-t_space-box_contrast-a_stat-effect_statmap.nii"
            nib.Nifti1Image(values, np.diag([mm, mm, mm, 1.0])).to_filename(folder / name)
        table = pd.DataFrame({"participant_id": SUBJECTS, "group": GROUP, **columns})
        table.to_csv(root / "participants.tsv", sep="\t", index=False, na_rep="n/a")
        return root, root / "maps"

    return write


def study_of(bids_dir, features_dir, **options):
    settings = Settings(bids_dir=bids_dir, features_dir=features_dir, **options)
    return define_study(assemble_cohort(settings))


def found_in(folders, **options):
    study = study_of(*folders, **options)
    return find_confounders(study, load_samples(study, Workers(1)))


def test_a_few_of_each_kind_are_found_and_duplicates_count_once(dataset, rng):
    age, site = rng.uniform(20, 60, N), rng.choice(["a", "b", "c"], N)
    columns = {"StudySite": site, "institution": np.char.add(site, " clinic"), "Age (years)": age}
    columns |= {"age_in_months": 12 * age, "age_of_onset": age / 2, "mean FD": rng.random(N)}
    columns |= {name: rng.normal(100, 15, N) for name in ("VIQ", "FIQ", "wisc_vocab_scaled")}
    columns |= {f"medication_{number}": rng.integers(2, size=N) for number in range(300)}
    found = found_in(dataset(columns))
    kinds = [confounder.kind for confounder in found.values()]
    assert kinds == ["motion", "site", "age", "iq", *["medication"] * 3]
    assert found["FIQ"].column == "FIQ" and "Age (years)" in found


def test_the_target_in_another_form_is_not_audited(dataset, rng):
    age, iq = rng.uniform(5, 40, N), rng.normal(100, 15, N)
    columns = {"AGE_AT_SCAN": age, "AGE_AT_MPRAGE": age + rng.random(N), "agegroup": age // 10}
    columns |= {"FIQ": iq, "VIQ": iq + rng.normal(0, 9, N), "lived": 365 * age}
    columns |= {"stage": np.where(age < 18, "child", "adult")}
    folders = dataset(columns)
    assert set(found_in(folders, target="AGE_AT_SCAN")) == {"FIQ", "group"}
    assert set(found_in(folders, target="FIQ - VIQ")) == {"AGE_AT_SCAN", "group"}
    assert set(found_in(folders, target="stage")) == {"FIQ"}
    assert set(found_in(folders, predictors=("FIQ", "VIQ"))) == {"AGE_AT_SCAN"}
    assert other_differences(study_of(*folders, target="AGE_AT_SCAN"), ["FIQ", "group"]) == []


def test_an_age_that_separates_the_classes_is_still_audited(dataset, rng):
    assert set(found_in(dataset({"age": 20 + 30 * ILL + rng.random(N)}))) == {"age"}


def test_what_a_class_lacks_by_nature_is_no_confounder(dataset, rng):
    names = ("cpz_equivalent", "panss_total", "bmi", "age")
    folders = dataset({name: np.where(ILL, rng.uniform(20, 30, N), np.nan) for name in names})
    assert set(found_in(folders, audit=names[:2])) == {"age_missing"}
    found = found_in(folders, audit=("bmi",))
    assert set(found) == {"bmi_missing"} and found["bmi_missing"].column is None
    assert "cpz_equivalent" in found_in(folders, target="panss_total")


@pytest.mark.parametrize("name", ["ScanSite", "voxel_size", "age_missing", "group"])
def test_pure_confounding_is_flagged_by_the_command(analyse, dataset, rng, name):
    site, options = np.where(rng.random(N) < 0.9, ILL, 1 - ILL), ()
    if name == "ScanSite":
        folders = dataset({name: site}, site)
    elif name == "voxel_size":
        folders = dataset({}, 3 + 0 * ROW, 3 + ILL)
    elif name == "age_missing":
        age = rng.uniform(20, 50, N) + 15 * ILL
        folders = dataset({"age": np.where(ILL, np.nan, age)}, age / 20)
        options = ("--covariates", "age")
    else:
        folders = dataset({"severity": 5 * ILL + rng.normal(size=N)}, ILL)
        options = ("--target", "severity")
    assert name in analyse(*folders, *QUICK, *options).metrics["audit"]["flagged"]


def test_raw_sidecars_are_inherited_and_faulty_ones_tell_nothing(dataset):
    root, maps = dataset({})
    shared = {"Manufacturer": "Siemens", "RepetitionTime": 2, "EchoTime": 0.03}
    (root / "task-t_bold.json").write_text(json.dumps(shared))
    (root / "task-other_bold.json").write_text(json.dumps({"Manufacturer": "Philips"}))
    for number, subject in enumerate(SUBJECTS):
        (folder := root / subject / "func").mkdir(parents=True)
        own = {"Manufacturer": "GE" if number % 2 else "SIEMENS", "EchoTime": 0.0300001}
        own |= {"RepetitionTime": 2.0 if number < 30 else 0.8, "ReceiveCoilName": [number]}
        (folder / f"{subject}_task-t_run-1_bold.json").write_text(
            json.dumps(own) if number else "{"
        )
        (folder / f"{subject}_task-t_run-1_bold.nii.gz").write_text("not fetched")
    found = found_in((root, maps))
    assert set(found) == {"manufacturer", "repetition_time"}
    assert found["manufacturer"].values.tolist() == ["siemens", "ge"] * 30


def test_our_own_features_tell_their_voxels_and_preprocessing(cohort, tmp_path):
    features = shutil.copytree(cohort[1], tmp_path / "features")
    for path in features.glob("sub-0*/func/*.json"):
        if "SoftwareVersions" in (sidecar := json.loads(path.read_text())):
            path.write_text(json.dumps(sidecar | {"PreprocessedBy": {"Version": "20.2.0"}}))
    facts = file_facts(study_of(cohort[0], features, features=("connectivity",)))
    assert (facts["fmriprep_version"] == "20.2.0").sum() == 9
    assert all(facts["voxel_size"]) and all(facts["repetition_time"])


def test_the_first_format_tells_them_too(tmp_path):
    archive = Path(__file__).parents[2] / "compatibility/format-1.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    cohort = assemble_cohort(
        Settings(bids_dir=tmp_path / "bids", features_dir=tmp_path / "features")
    )
    rows = pd.DataFrame({"participant_id": cohort.subjects})
    facts = file_facts(Study(cohort, Target("group"), rows))
    assert all(facts["voxel_size"]) and set(facts["repetition_time"]) == {"2"}


def test_other_differences_are_strong_and_no_accident(dataset, rng):
    columns = {f"item{number}": rng.normal(size=N) for number in range(500)}
    columns |= {"bmi": 2 * ILL + rng.normal(size=N), "batch": np.array(["x", "y"])[ILL]}
    columns |= {f"srs_{name}": 4 * ILL + rng.normal(size=N) for name in ("total", "social")}
    columns |= {"record_id": 100 * ILL + ROW, "is_patient": ILL, "age": 9 * ILL + rng.random(N)}
    columns |= {"faulty": ["oops", *(9 * ILL + rng.random(N))[1:]], "used": ILL + rng.random(N)}
    found = other_differences(study_of(*dataset(columns), predictors=("used",)), ["age"])
    assert [name.split("_")[0] for name in found] == ["batch", "srs", "bmi"]
