defaults:
  - _self_
  - quiet

source: ??? # anything that a loader takes
out: ??? # shards go to OUT/SPLIT/
layout: auto # where a source has several readings: objects, label_maps, captions, classes, files, modalities or videos
split: null # the one to copy, or the name for a source that has none; null: all that it has, or else train
classes: null # their names, in the order of their labels; null: the training split's, sorted, then the others'
companions: null # the endings of images that belong to another, such as [.depth.png]; null: those named like maps
add: null # a modality's name: add the files of `source` to the shards in `out`, aligned by key
shard_size: 1000
shard_bytes: null # such as 500MB; null: no limit, but 1GB for episodes
shuffle: true
max_side: null # shrink larger images to this longer side
quality: null # of JPEG and WebP, from 1 to 100; null: 95, and only for images that are shrunk
max_examples_per_split: null
on_error: raise # or skip
max_error_rate: 0.05 # the share of the samples that may be lost
overwrite: false
num_workers: null
engine: processes # or ray

# The source's other options. null is Source's own default.
storage:
  format: null
  config: null
  modality_name_map: null
  image_root: null
  label_offset: null
  where: null # such as [[score,">=",5]]
  keys: null
  max_samples: null
  subset: null
  samples_per_shard: null
  skip_missing: null
  max_member_bytes: null
  cache_dir: null
  cache_size: null
  storage_options: null
  retry_seconds: null
  timeout: null
