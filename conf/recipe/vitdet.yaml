_target_: daliload.presets.dense.detection.VitDet
size: 1024
scale: [0.1, 2.0]
augment: true
flip: 0.5
masks: null # where they are stored; true or false
class_ids: null # stored, from_0 or from_1; null is stored, and for torchvision from_1
num_classes: null # A label beyond it makes its sample bad.
box_format: null # xywh or xyxy in pixels, or yolo; null is as the layout has it
padded_boxes: false # true: boxes are fractions of the padded size, as transformers' processor gives them
transformers_format: true # false: as torchvision's models take it
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
