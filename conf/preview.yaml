defaults:
  - config
  - _self_
  - quiet

out: batch.png
step: 0 # counted from the run's start: give its loader.batch_size, and any other setting of its order
rank: null # with loader.world_size
loader:
  batch_size: 8
  drop_last: null
  num_workers: 0
