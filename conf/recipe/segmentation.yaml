# mmsegmentation's settings for ADE20K, which also needs reduce_zero_label.
_target_: daliload.presets.dense.segmentation.Segmentation
size: 512 # of the crop; or [height, width]
base_size: null # [longer, shorter], within which an image is fitted; null is 4 and 1 times size
augment: true
scale: [0.5, 2.0]
max_class_share: 0.75 # of a crop; 1 takes any
flip: 0.5
photometric: true
masks: false # true adds mask_labels, class_labels and pixel_mask, as Mask2Former takes them
reduce_zero_label: false # true: 0 is ignored, and every other label loses 1
cityscapes_ids: false # true: the maps hold Cityscapes' labelIds, in files that are named otherwise
ignore_255: false # true: 255 marks pixels to ignore, also where at most two classes are known
colors: null # for maps in colours: each label's [red, green, blue]
num_classes: null # A label beyond it makes its sample bad.
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
