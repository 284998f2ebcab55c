defaults:
  - config
  - _self_
  - quiet

out: batch.png
loader:
  batch_size: 6
  drop_last: false
  num_workers: 0
