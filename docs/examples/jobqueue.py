"""Both levels on Slurm workers, through dask-jobqueue.

    python jobqueue.py JOBS BIDS_DIR OUTPUT_DIR [options]

The cluster's own settings (queue, account, network interface) go in dask-jobqueue's config file.
"""

import sys

from dask_jobqueue import SLURMCluster

from bids_app.cli import main

jobs, bids_dir, output_dir, *options = sys.argv[1:]
with SLURMCluster(cores=1, memory="2GB", walltime="01:00:00") as cluster:
    cluster.scale(jobs=int(jobs))
    options += ["--scheduler", cluster.scheduler_address]
    codes = [main([bids_dir, output_dir, level, *options]) for level in ("participant", "group")]
sys.exit(max(codes))
