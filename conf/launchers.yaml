# Our defaults for hydra.launcher.*, laid over the plugin's own.
submitit_slurm:
  gpus_per_node: ${whole_or_null:${hardware.gpus}}
  cpus_per_task: ${hardware.cpus}
  mem_gb: ${whole_or_null:${hardware.host_gib}}
  # A job that runs out of time saves, is requeued and resumes.
  timeout_min: 240
  max_num_timeout: 50
  signal_delay_s: 300

submitit_local:
  gpus_per_node: ${whole_or_null:${hardware.gpus}}
  timeout_min: 525600
