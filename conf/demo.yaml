defaults:
  - train
  - override recipe: fourm7
  - _self_

dir: runs/demo # holds data and checkpoint
samples: 256
# The other keys are those of train.
loader:
  batch_size: 16
optimizer:
  lr: 0.004
train:
  dir: ${dir}/${hydra:runtime.choices.recipe}-run
  steps: 100
