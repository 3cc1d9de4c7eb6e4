"""Simulated effect maps of three groups, written as another tool would write them."""

import json

import nibabel as nib
import numpy as np
import pandas as pd

SHAPE = (10, 10, 8)
AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
GROUPS = ("control", "unipolar", "bipolar")


def box(x, y, z):
    """A cube of 27 voxels, flat in the order of ``Grid``."""
    volume = np.zeros(SHAPE)
    volume[x : x + 3, y : y + 3, z : z + 3] = 1
    return volume.ravel(order="F")


#: Where happy exceeds neutral, and where bipolar subjects exceed the others in happy.
EMOTION, ILLNESS = box(1, 1, 1), box(6, 6, 4)


def write_maps(root, separability, size=18, illness=0.0, subject_spread=1.0, seed=0):
    """Each group's happy maps exceed its neutral ones by its separability, in noise deviations."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(size * len(separability)):
        subject, group = f"sub-{number + 1:02}", number % len(separability)
        own = subject_spread * rng.normal(size=EMOTION.size)
        happy = separability[group] * EMOTION + illness * (group == 2) * ILLNESS
        for condition, effect in (("neutral", 0), ("happy", happy)):
            name = f"{subject}_task-faces_space-box_contrast-{condition}_stat-effect_statmap.nii.gz"
            save(root / "maps" / subject / "func" / name, own + effect + rng.normal(size=own.size))
        rows.append(
            {
                "participant_id": subject,
                "group": GROUPS[group],
                "pair": number // len(separability) + 1,
                "age": rng.integers(20, 60),
                "medication": rng.gamma(2) if group else np.nan,
            }
        )
    pd.DataFrame(rows).to_csv(root / "participants.tsv", sep="\t", index=False, na_rep="n/a")
    description = {"Name": "Simulated maps", "BIDSVersion": "1.10.0"}
    (root / "dataset_description.json").write_text(json.dumps(description))
    return root, root / "maps"


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(values.reshape(SHAPE, order="F").astype(np.float32), AFFINE).to_filename(path)
    return path
