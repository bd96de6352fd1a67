#!/usr/bin/env bash
# Starts Ray on a Slurm allocation, and runs one sweep on it. This file has never been run.
#
#   sbatch examples/cluster/slurm.sbatch SWEEP.toml OUT_DIR
#
# Submit it from an environment that has offline-eval, at the same path on every node. The same
# command again resumes, on any number of nodes.
#
# vLLM needs an NVIDIA driver of 580 or later, a C compiler with Python's headers, and /dev/shm,
# which counts against the job's memory. If only some nodes have them, add a --constraint, and load
# your site's compiler module before you submit.
#SBATCH --job-name=offline-eval
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --no-kill
set -euo pipefail
sweep=$1 out=$2 port=6379

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 HF_HUB_OFFLINE=1
export RAY_worker_niceness=0 # Ray's default is 15, at which any other job starves the models
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
# Ray gets a new home each time, so pin the caches: the models, and the kernels that were compiled.
export RAY_AUTH_TOKEN XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
export HF_HOME=${HF_HOME:-$XDG_CACHE_HOME/huggingface}

# Stop now if a node lacks what the engines need.
srun --label offline-eval doctor --offline

# Ray asks cloud metadata addresses who hosts it, unless its home holds this file.
start_ray='
  export HOME=$(mktemp -d)
  echo "{}" > "$HOME/ray_bootstrap_config.yaml"
  exec ray start --block --num-cpus "$SLURM_CPUS_ON_NODE" "$@"'

# This script runs on the first node, which is the head and holds the journal.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${nodes[0]}:$port
on() { srun --nodes 1 --ntasks 1 --nodelist "$1" bash -c "$start_ray" - "${@:2}" & }
on "${nodes[0]}" --head --port "$port" --include-dashboard false --disable-usage-stats
for _ in {1..120}; do
  (: < "/dev/tcp/${nodes[0]}/$port") 2>/dev/null && break
  sleep 1
done
for node in "${nodes[@]:1}"; do on "$node" --address "$address"; done

# A sweep places its models on the nodes that are there when it starts.
timeout 600 python - "$address" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
ray.init(sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(2)
PYTHON

# With exec, Slurm's SIGTERM reaches the sweep itself, which stops cleanly.
exec offline-eval sweep "$sweep" --out "$out" --ray-address "$address" --offline
