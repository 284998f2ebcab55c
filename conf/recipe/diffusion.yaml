_target_: daliload.presets.diffusion.recipe.Diffusion
size: 1024 # A bucket's area is at most its square.
step: 64
min_side: null # half of size
max_side: null # twice size
buckets: null # your own, as [[width, height], ...]
group_size: null # rows that share a bucket; null is the batch size
distance: ratio # between aspects; or log, which treats tall and wide images alike
max_aspect_error: null # leave out an image that is this far from every bucket
min_size: 0 # leave out an image whose shorter side is less
stated_sizes: false # true: the columns width and height are those of the upright images, so no header is read
numbered_folders: false # true: a folder such as 10_dog asks for no repeats, as it does in kohya's scripts
crop: center # or random
flip: 0.0
interpolation: lanczos
prompt: null # every image's caption, as DreamBooth has it
caption_dropout: 0.0
shuffle_tags: false # Tags are the parts of a caption between commas.
keep_tags: 0 # at its start
tag_dropout: 0.0
tokenizers: []
max_length: null # one for all, or a list; null is each one's own, else 77
latents: false # read what `daliload precompute recipe=diffusion` has stored
latent_scale: null # null is the VAE's own
latent_shift: null
same_vae: false # true: latents whose VAEs differ in nothing but their names are of one VAE
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
