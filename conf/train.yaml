defaults:
  - config
  - model: tiny
  - _self_
  - quiet

optimizer:
  _target_: torch.optim.AdamW
  lr: 0.002
  weight_decay: 0.01

train:
  dir: runs/${hydra:runtime.choices.recipe} # holds config.yaml, metrics.jsonl, and the checkpoint.pt to resume from
  epochs: 1
  steps: null # in place of epochs
  warmup_steps: 10 # then a cosine decay
  clip_norm: 1.0
  precision: auto # mixed on a GPU; or float32, float16, bfloat16
  checkpoint_every: 500 # steps
  log_every: 20
  log_to: [] # tensorboard, wandb or both
  seed: 0 # of the weights and dropout
  keywords: false # call model(**batch), not model(batch)
  find_unused_parameters: true

# Validated with the recipe's evaluation form, also after the last step.
val:
  source: null
  split: null
  every: null # steps; null: each epoch
