"""One person or scan under several IDs is found, and independent subjects are left apart."""

import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

from bids_app.analyses import predict
from bids_app.core.columns import Edges, Grid, Named, Voxels
from bids_app.core.samples import Block, Samples
from bids_app.features.connectivity.solver import pooled_correlation
from bids_app.simulate.cohort import Simulation, write_cohort
from bids_app.study import fingerprints
from bids_app.study.likeness import MIN_LIKENESS, find_alike

SIDE = 22


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def block_of(values, named=False):
    values = np.asarray(values, np.float32)
    names = tuple(map(str, range(values.shape[1])))
    if values.ndim == 3:
        return Block("connectivity", values, Edges(names), "covariance")
    voxels = Voxels(Grid((len(names), 1, 1), np.eye(4), "box"), np.arange(len(names)))
    return Block("glm", values, Named(names) if named else voxels)


def samples_of(*blocks, subjects=None, **columns):
    blocks = [b if isinstance(b, Block) else block_of(b) for b in blocks]
    subjects = range(len(blocks[0].values)) if subjects is None else subjects
    ids = np.array([f"sub-{subject:04}" for subject in subjects])
    table = {"participant_id": ids, "unit": ids} | columns
    return Samples({f"block {number}": b for number, b in enumerate(blocks)}, table)


def numbers_of(pairs):
    return {(int(pair.first[4:]), int(pair.second[4:])) for pair in pairs}


def alike(*blocks, **columns):
    return numbers_of(find_alike(samples_of(*blocks, **columns)))


def maps(rng, count, smoothing=1.0):
    noise = rng.normal(size=(count, SIDE, SIDE, SIDE))
    smooth = gaussian_filter(noise, (0, *[smoothing] * 3), mode="wrap").reshape(count, -1)
    return smooth / smooth.std()


def visits(rng, people):
    """A map for each of ``people``. Half of a map's variance is the person's."""
    return maps(rng, max(people) + 1)[people] + maps(rng, len(people)) + 2 * maps(rng, 1)


def connectomes(rng, people, regions=50):
    personal = 0.4 * rng.normal(size=(max(people) + 1, 8, regions))
    loadings = (personal + 0.5 * rng.normal(size=(8, regions)))[people]
    noise = rng.normal(size=(len(people), 200, regions))
    series = rng.normal(size=(len(people), 200, 8)) @ loadings + noise
    return np.array([pooled_correlation([run])[0] for run in series])


def same_person(people):
    return {(a, b) for a, b in combinations(range(len(people)), 2) if people[a] == people[b]}


@pytest.mark.parametrize("scans", [visits, connectomes])
@pytest.mark.parametrize(
    "people",
    [np.arange(40), np.r_[:40, 7], np.r_[:40, 3, 3, 9, 9, 9], np.r_[:20, :20]],
    ids=["nobody", "twice", "three and four times", "everybody"],
)
def test_repeat_visits_are_found(rng, scans, people):
    assert alike(scans(rng, people)) == same_person(people)


@pytest.mark.parametrize("n_subjects", [2, 3, 6, 30])
@pytest.mark.parametrize("features", ["maps", "30 voxels", "6 regions", "50 regions"])
def test_copies_are_found_however_few_the_subjects_and_features(rng, n_subjects, features):
    people = np.arange(n_subjects)
    if "regions" in features:
        values = connectomes(rng, people, int(features.split()[0]))
    else:
        values = visits(rng, people)[:, : 30 if features == "30 voxels" else None]
    assert not alike(values)
    values[-1] = values[0]
    (pair,) = find_alike(samples_of(values))
    assert numbers_of([pair]) == {(0, n_subjects - 1)}
    assert MIN_LIKENESS <= pair.likeness < np.inf


def test_a_rescaled_and_rounded_copy_is_found_among_few(rng):
    values = visits(rng, np.arange(6))
    values[5] = (3 * values[1] + 1).astype(np.float16)
    assert alike(values) == {(1, 5)}


def test_maps_may_come_centred(rng):
    for _ in range(5):
        values = visits(rng, np.r_[:30, 2])
        assert alike(values - values.mean(axis=0)) == {(2, 30)}


def test_copies_may_be_any_number(rng):
    people = np.r_[:30, [0] * 9]
    assert alike(maps(rng, 30)[people]) == same_person(people)


@pytest.mark.parametrize("size", [5, 8, 20])
@pytest.mark.parametrize("effect", [0.3, 1, 300])
def test_a_class_is_not_a_person(rng, size, effect):
    values = maps(rng, 40)
    values[:size] += effect * maps(rng, 1)
    assert not alike(values)


@pytest.mark.parametrize("size", [2, 3])
def test_a_tiny_class_with_a_strong_local_effect_is_not_a_person(rng, size):
    values = maps(rng, 40, smoothing=0)
    values[:size, :1500] += 5 * rng.normal(size=1500)
    assert not alike(values)


def test_sites_hide_no_repeat_visit_and_tiny_ones_are_not_people(rng):
    people, sites = np.r_[0, :44], np.repeat(np.arange(4), [20, 20, 3, 2])
    values = visits(rng, people) + maps(rng, 4)[sites]
    assert alike(values, site=sites.astype(str)) == {(0, 1)}
    values[-1] = values[-2]
    assert alike(values, site=sites.astype(str)) == {(0, 1), (43, 44)}


def test_known_relatives_hide_nobody(rng):
    people = np.r_[np.repeat(np.arange(15), 6), 0]
    values = visits(rng, people)
    values[-1] = values[0] + 0.5 * maps(rng, 1)
    families = np.r_[people[:-1], 99].astype(str)
    across = {(a, b) for a, b in alike(values, unit=families) if families[a] != families[b]}
    assert (0, 90) in across
    assert across <= same_person(people)


@pytest.mark.parametrize("n_subjects", [6, 12, 25, 100])
@pytest.mark.parametrize("smoothing", [0, 1, 2.5])
def test_quiet_and_noisy_subjects_are_not_alike(rng, n_subjects, smoothing):
    for _ in range(5):
        levels, gains = rng.lognormal(0, [[[1.0]], [[0.3]]], (2, n_subjects, 1))
        values = levels * maps(rng, n_subjects, smoothing) + 3 * gains * maps(rng, 1, smoothing)
        assert not alike(values)


@pytest.mark.parametrize("outside", [np.nan, 0])
def test_shared_gaps_are_no_likeness(rng, outside):
    values = visits(rng, np.r_[:30, 29]) + 100
    values[:2, rng.random(SIDE**3) < 0.4] = outside
    values[2:4, 40:] = outside
    values[4:6] = outside
    values[6:8] = 3
    assert alike(values) == {(29, 30)}


def test_shared_missing_regions_are_no_likeness(rng):
    values = connectomes(rng, np.r_[:50, 49])
    values[:2, :20] = values[:2, :, :20] = values[2:4] = np.nan
    assert alike(values) == {(49, 50)}


def test_many_regions_are_taken_in_parts(rng, monkeypatch):
    monkeypatch.setattr(fingerprints, "MAX_REGIONS", 50)
    monkeypatch.setattr(fingerprints, "MAX_EDGES", 80_000)
    block = block_of(connectomes(rng, np.r_[:30, 4], regions=150))
    assert fingerprints.take_fingerprints(block, np.arange(31)).values.shape == (31, 2 * 1225)
    assert alike(block) == {(4, 30)}


def test_one_block_is_enough_and_others_may_be_empty(rng):
    repeated = visits(rng, np.r_[:30, 2])
    assert alike(maps(rng, 31), repeated, np.full((31, 200), np.nan), np.ones((31, 1))) == {(2, 30)}


def test_only_many_named_variables_identify_a_person(rng):
    values = rng.normal(size=(30, 2000))[np.r_[:30, 2]] + rng.normal(size=(31, 2000))
    values *= rng.lognormal(0, 3, 2000)
    assert alike(block_of(values, named=True)) == {(2, 30)}
    assert not alike(block_of(values[np.r_[:30, 2], :75], named=True))
    assert not alike(block_of(rng.random((200, 600)) < 0.002, named=True))


@pytest.mark.parametrize("scans", [visits, connectomes])
def test_rows_are_averaged_in_any_order_and_left_as_they_are(rng, scans):
    subjects = np.repeat(np.arange(31), 2)
    values = scans(rng, np.r_[:30, 5][subjects])
    values[0] = np.nan
    samples = samples_of(values, subjects=subjects)
    pairs = find_alike(samples)
    assert numbers_of(pairs) == {(5, 30)}
    assert find_alike(samples.take(rng.permutation(62))) == pairs
    np.testing.assert_array_equal(samples.blocks["block 0"].values, values.astype(np.float32))


def test_one_subject_has_no_pair(rng):
    assert not alike(maps(rng, 8), subjects=[1] * 8)


def test_slow_modules_are_not_imported():
    code = "import sys, bids_app.study.likeness\n"
    code += "assert not {'sklearn', 'scipy.stats'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_copied_scan_is_found_in_the_features_of_each_family(tmp_path, command, monkeypatch):
    bids, out = tmp_path / "bids", tmp_path / "out"
    write_cohort(bids, Simulation(n_subjects=16, voxel_mm=10, effect=6, motion=0.1))
    for path in list(bids.rglob("sub-01_*")):
        shutil.copy(path, bids / str(path.relative_to(bids)).replace("sub-01", "sub-03"))
    families = ("glm", "ica", "connectivity")
    command(bids, out, "participant", "--features", *families)

    class LoadedError(BaseException):
        pass

    def stop_when_loaded(*arguments, load=predict.load_samples):
        raise LoadedError(load(*arguments))

    monkeypatch.setattr(predict, "load_samples", stop_when_loaded)
    for family in families:
        with pytest.raises(LoadedError) as loaded:
            command(bids, out, "group", "--features", family, "--target", "group")
        samples = loaded.value.args[0]
        assert numbers_of(find_alike(samples)) == {(1, 3)}
        if family == "ica":
            block = samples.blocks["ica"]
            unread = replace(block, shared=replace(block.shared, runs=None))
            assert not find_alike(replace(samples, blocks={"ica": unread}))


def alike_files(paths, read=np.load):
    values = [pooled_correlation([np.asarray(read(path), float)])[0] for path in paths]
    return {(paths[a].stem, paths[b].stem) for a, b in alike(values)}


@pytest.mark.parametrize("all_return", [False, True])
def test_real_visits_three_months_apart(data, all_return):
    paths = sorted(data.glob("stages/ses-*/*.npy"))
    people = [path.name.split("_")[1] for path in paths]
    paths = [p for p, who in zip(paths, people, strict=True) if people.count(who) > all_return]
    pairs = alike_files(paths, lambda path: np.load(path).T)
    assert len(pairs) >= 35
    assert all(first.split("_")[1] == second.split("_")[1] for first, second in pairs)


@pytest.mark.slow
def test_real_children_are_apart_unless_copied(data):
    paths = sorted(data.glob("cni-adhd/derivatives/*/sub-*/func/*timeseries.tsv"))
    values = np.array([pooled_correlation([pd.read_table(path).to_numpy()])[0] for path in paths])
    assert not alike(values)
    people = np.r_[:80, :12]
    assert alike(values[people]) == same_person(people)


@pytest.mark.slow
def test_scans_that_were_published_twice(data):
    abide = alike_files(sorted(data.glob("abide/rois_ho/*.npy")))
    assert abide == {("Yale_0050578_rois_ho", "Yale_0050602_rois_ho")}
    rpn = alike_files(sorted(data.glob("rpn/timeseries/*.npy")))
    assert rpn == {("sub-essen004", "sub-essen005")}


def test_real_matrices_are_apart(data):
    assert not alike([np.load(path) for path in sorted(data.glob("pixar/connectivity/*.npy"))])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "n_found"), [("woo/maps/*.gz", 45), ("localizer/derivatives/maps/*/*/*.gz", 0)]
)
def test_real_maps_are_alike_only_within_a_person(data, pattern, n_found):
    images = map(nib.load, sorted(data.glob(pattern)))
    values = np.array([image.get_fdata(dtype=np.float32).ravel("F") for image in images])
    values = values[:, np.isfinite(values).any(axis=0)]
    people = np.arange(len(values)) // 2
    assert not alike(values, subjects=people)
    pairs = alike(values)
    assert pairs <= same_person(people)
    assert len(pairs) >= n_found
