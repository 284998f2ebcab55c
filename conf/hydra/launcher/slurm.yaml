# One task a GPU. When Slurm requeues the job, it resumes from its checkpoint.
defaults:
  - submitit_slurm

nodes: 1
gpus_per_node: 8
tasks_per_node: ${.gpus_per_node}
cpus_per_task: 12
timeout_min: 720
max_num_timeout: 30
