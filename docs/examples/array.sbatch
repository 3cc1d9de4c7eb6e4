#!/usr/bin/env bash
# One subject for each task of a Slurm job array; all tasks write to one output folder.
#
#   first=$(sbatch --parsable --array=1-N array.sbatch BIDS_DIR OUTPUT_DIR [options])
#   sbatch --dependency=afterany:$first --wrap 'fmripredict BIDS_DIR OUTPUT_DIR group [options]'
#
# N is the number of subject folders. For a container, set for example
# FMRIPREDICT="apptainer run --cleanenv fmripredict.sif".
#SBATCH --job-name=fmripredict
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=00:20:00
set -euo pipefail

bids_dir=$1 output_dir=$2
subjects=("$bids_dir"/sub-*/)
subject=$(basename "${subjects[SLURM_ARRAY_TASK_ID - 1]}")

${FMRIPREDICT:-fmripredict} "$bids_dir" "$output_dir" participant \
    --participant-label "$subject" "${@:3}"
