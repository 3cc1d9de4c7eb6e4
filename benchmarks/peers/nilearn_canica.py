"""Group maps from BOLD files with nilearn's CanICA."""

import sys
from pathlib import Path

from nilearn.decomposition import CanICA


def main(bids_dir: Path, output: Path, n_components: int, restarts: int) -> None:
    folder = bids_dir / "derivatives" / "fmriprep"
    ica = CanICA(
        mask=next(folder.glob("sub-*/func/*_desc-brain_mask.nii.gz")),
        n_components=n_components,
        n_init=restarts,
        smoothing_fwhm=6,
        threshold=None,
        random_state=0,
    )
    ica.fit(sorted(folder.glob("sub-*/func/*_bold.nii.gz")))
    ica.components_img_.to_filename(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
