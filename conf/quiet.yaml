# Hydra writes no folders and no logs of its own, except for --multirun.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  callbacks:
    secrets:
      _target_: daliload.cli.hiding.Sweep
  job:
    chdir: false
