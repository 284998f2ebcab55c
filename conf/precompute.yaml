defaults:
  - _self_
  - quiet
  - recipe: null # diffusion, to store a VAE's latents as out/name

source: ??? # the folder of one split's tars or per-modality folders; with `out`, a folder of loose files
name: ??? # of the new modality, such as tok_rgb@224
model:
  _target_: ??? # builds what takes images [n, C, H, W] and returns a tensor [n, ...]; add its arguments with +model.NAME=
out: null # where loose files are first packed
crops: null # for each sample; null: those that the set has, else 1; 0: the whole image
scale: [0.8, 1.0]
ratio: [0.75, 1.3333333333333333]
flip: 0.5
seed: 0
field: rgb # the modality that the model sees
pages: false # store a JSON list for each KEY.PAGE.png, as layoutlmv3 reads it
batch_size: 32
device: auto
overwrite: false
view: # as daliload.View takes them
  size: 224
  interpolation: bicubic
  mean: 0.5
  std: 0.5
