defaults:
  - _self_
  - quiet

source: ??? # the folder of loose files
out: ??? # shards go to OUT/SPLIT/
layout: auto # classes (CLASS/IMAGE), files (IMAGE beside KEY.txt) or modalities (MODALITY/SUBFOLDER/KEY.ext)
split: train # unless the source has folders such as train/ and val/
classes: null # their names, in the order of their labels; null: the training split's folders, sorted, then the others'
companions: null # the endings of images that belong to another, such as [.depth.png]; null: those that most have
add: null # a modality's name: add the files of `source` to the shards in `out`, aligned by key
shard_size: 1000
shuffle: true
max_side: null # shrink larger images to this longer side
quality: null # of JPEG and WebP, from 1 to 100; null: 95, and only for images that are shrunk
max_examples_per_split: null
on_error: raise # or skip
overwrite: false
num_workers: null
engine: processes # or ray
