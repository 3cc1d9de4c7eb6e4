import pytest

DECODE = ("--decode", "go", "successful stop")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--pair", "pair", "--cv-unit", "site", "--site", "site"), "can split a --pair"),
        ((*DECODE, "--classes", "patient"), "--include"),
    ],
)
def test_options_that_would_be_ignored_are_refused(cohort, command, tmp_path, options, words):
    given = ("--features-dir", cohort[1], *options)
    assert words in command(cohort[0], tmp_path, "group", *given, expect=64).err


def test_a_test_fraction_of_runs_draws_whole_subjects(tiny, command, analyse, tmp_path):
    command(tiny, tmp_path / "out", "participant", "--features", "glm")
    for seed in range(3):
        options = ("--cv-unit", "run", "--test-fraction", "0.34", "--random-seed", str(seed))
        samples = analyse(tiny, tmp_path / "out", *DECODE, *options).table("samples")
        splits = samples.groupby("participant_id")["split"].agg(set)
        assert sorted(map(sorted, splits)) == [["cv"], ["cv"], ["test"]]
