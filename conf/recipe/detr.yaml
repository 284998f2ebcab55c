_target_: daliload.presets.dense.detection.Detr
size: 800 # the shorter side in an evaluation
sizes: null # those to draw from in training; null is eleven from 0.6 of size to size
max_size: 1333
crop_probability: 0.5
pad_to: null # a side, or [height, width]; null is the batch's largest
augment: true
flip: 0.5
masks: false # null: where they are stored
class_ids: null # stored, from_0 or from_1; null is stored, and for torchvision from_1
num_classes: null # A label beyond it makes its sample bad.
box_format: null # xywh or xyxy in pixels, or yolo; null is as the data declares or shows
padded_boxes: false # true: boxes are fractions of the padded size, as transformers' processor gives them
transformers_format: true # false: as torchvision's models take it
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
