defaults:
  - _self_
  - recipe: classification

# The arguments of daliload.Loader.
loader:
  _target_: daliload.Loader
  _convert_: all
  source: ???
  recipe: ${recipe}
  batch_size: 64
  shuffle: null
  seed: 0
  shuffle_window: null
  lanes: 1
  epoch_size: null
  drop_last: null
  repeats: 1
  device: auto
  num_workers: null
  num_threads: null
  rank: null
  world_size: null
  process_group: null
  reader: indexed
  on_error: null
  max_error_rate: 0.05
  with_info: false
  engine: processes
  ray_options: null
  timeout: 1800
  exclude: null
  fixed_epoch: false
  evaluation: false
  as_tuple: null
  decoder:
    _target_: daliload.Decoder
    hw_decoder_load: 0.65
    jpeg_fancy_upsampling: true
    preallocate_height_hint: 0
    preallocate_width_hint: 0
    device_memory_padding: 16777216
    host_memory_padding: 8388608
    affine: false
    cpu_resize: fused
    cpu_reduce: true
    cache_bytes: 0 # such as 200GB, to decode each image once

# The options of daliload.Source, which the commands apply to every source. null leaves the default.
storage:
  format: null
  split: null
  modality_name_map: null
  samples_per_shard: null
  max_samples: null
  subset: null
  skip_missing: null
  cache_dir: null
  cache_size: null
  storage_options: null
  max_pixels: null
  max_member_bytes: null
  allow_pickle: null
  allow_commands: null # true: a data_config's pipe: commands may run
  classes: null
  label_offset: null
  companions: null
  image_root: null
  where: null # such as [[score,">=",5]]
  keys: null
  retry_seconds: null
  timeout: null
  config: null
  image_bits: null
  frame_rate: null
  segment: null # the columns of a video's start and end, such as [start,end]
  segment_unit: null # seconds or frames
  weights: null # balanced, or a column's name; not for val.source

# A 4M data YAML, in place of loader.source. It needs recipe=fourm7 or fourm21.
data_config: null
