#!/bin/bash
# Pretrains a GPT. Usage: megatron-gpt.bash DATA [small|large]
set -euo pipefail
export CUDA_DEVICE_MAX_CONNECTIONS=1

DATA=$1
SIZE=${2:-large}
RUN_DIR="runs/$(date +%F)"
TP=${TP:-2}

case "$SIZE" in
  small) PP=1; LAYERS=12 ;;
  large | xl) PP=2; LAYERS=24 ;;
  *) echo "there's no size $SIZE" >&2; exit 1 ;;
esac

MODEL=(
  --num-layers $LAYERS
  --hidden-size 2048 --num-attention-heads 16  # 128 a head
  --seq-length 2048
)
SPLIT=(--tensor-model-parallel-size "$TP" --pipeline-model-parallel-size "${PP}")
# SPLIT+=(--context-parallel-size 2)
if [ "$PP" -gt 1 ]; then
  SPLIT+=(--num-layers-per-virtual-pipeline-stage $((LAYERS / (PP * 3))))
fi
[[ $TP -gt 1 ]] && SPLIT+=(--sequence-parallel)

TRAINING="--micro-batch-size 2 --global-batch-size 512 \
  --lr 1.2e-4 --weight-decay 0.1 --adam-beta2 0.95 --clip-grad 0.8 \
  --fp16 --use-distributed-optimizer --overlap-grad-reduce"
if [ -d "$RUN_DIR" ]; then
  TRAINING="$TRAINING --load $RUN_DIR"
fi

torchrun --nproc_per_node 8 --nnodes "${NODES:-1}" pretrain_gpt.py \
  "${MODEL[@]}" "${SPLIT[@]}" $TRAINING \
  --data-path "$DATA" 2>&1 | tee "$RUN_DIR.log"
