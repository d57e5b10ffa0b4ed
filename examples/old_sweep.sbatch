#!/bin/sh
# One sweep over a job array. Each task takes its share from Slurm's variables, and one that is
# requeued carries on from the cells that are there. The folder must be one that all nodes share.
#
#   sbatch --gres=gpu:1 examples/sweep.sbatch --alpha 0:1:0.1 --beta 0:1:0.1 --data mnist --out grid
#   gibbon sweep --merge --out grid
#
#SBATCH --job-name=gibbon-sweep
#SBATCH --array=0-3
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --mem=4G

# Vulkan ignores CUDA_VISIBLE_DEVICES. Where Slurm doesn't hide the other cards, set GIBBON_ADAPTER.
exec "${GIBBON:-gibbon}" sweep "$@"
