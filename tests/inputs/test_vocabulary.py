import pytest

from bids_app.inputs.vocabulary import meaning_of, names_mean_fd

NAMES = {
    "site": "StudySite, STUDYSITE, ScanSite, SITE_ID, site_id_l, institution, hospital, centre",
    "scanner": "manufacturer, scanner model, ScannerSerialNumber, mri_info_deviceserialnumber, "
    "scanlog_coil, MagneticFieldStrength, voxel size, TR",
    "age": "Age (years), age_at_mri, AGE_AT_SCAN, interview_age, ageyrs, Age_in_Yrs",
    "sex": "sex, Sex (M/F), PTGENDER, sex_at_birth, is_female",
    "motion": "mean FD, FD_Power, meanFD, relMeanRMSMotion, func_dvars, rsfmri_meanmotion",
    "iq": "FIQ, FSIQ4, wasi_iq, FullScaleIQ, VIQ, raven_score",
    "education": "educ_yr, years_of_schooling, PTEDUCAT, education_category",
    "medication": "CURRENT_MED_STATUS, cpz_equivalent, on_meds, antipsychotic_dose",
    "diagnosis": "group, dx, DX_GROUP, Diagnosis",
    None: "injury_site, stimulation site, pain_site, days_in_hospital, composite, scanner_anxiety, "
    "tms_coil, age_of_onset, age_first_drink, brain_age, percentage, dosage, sex_partners, "
    "motion_sickness, FIQ_TEST_TYPE, median_rt, meditation, years_since_diagnosis, fb_group",
}


@pytest.mark.parametrize("kind", NAMES)
def test_columns_are_known_by_their_words(kind):
    found = {name: (m := meaning_of(name)) and m.kind for name in NAMES[kind].split(", ")}
    assert found == dict.fromkeys(found, kind)


@pytest.mark.parametrize(
    ("name", "description", "kind"),
    [
        ("v12", "Age of the participant in years, at the first visit", "age"),
        ("loc", "Place\nSite where the data were collected", "site"),
        ("site", "Site of the injury", None),
        ("fd", "Fractal dimension of the cortex", None),
        ("score", "Reading score, corrected for age", None),
        ("sex", "As reported by a parent", "sex"),
    ],
)
def test_the_description_names_a_column_or_corrects_its_name(name, description, kind):
    meaning = meaning_of(name, description)
    assert (meaning and meaning.kind) == kind


def test_other_summaries_of_motion_are_not_the_mean():
    assert names_mean_fd("func_mean_fd") and names_mean_fd("FramewiseDisplacement")
    assert not any(map(names_mean_fd, ("func_perc_fd", "max_fd", "func_dvars")))
