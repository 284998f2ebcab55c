_target_: daliload.presets.vlm.Vlm
processor: ??? # a Hub name or a folder
max_length: 4096 # the tokens of a row
packing: true
max_images: null # in a row
too_long: drop_turns # drop a longer conversation's last turns; or leave_out
prompt: null # with one, the data is images with captions, which answer it
flatten: false # join the rows into one
video_fps: null # the frames a second that are shown of a video; null: as the processor has it
tokens_per_second: null # for Qwen2.5-VL's videos; null: as in the model's config
dtype: float32 # float16 or bfloat16
exif_transpose: true
