# The recipe's own `tiny_model`. null leaves a size as that model has it.
_target_: null
width: null
depth: null
heads: null
classes: null # unless the recipe knows their number
code: null # the channels of a tokenizer's code
