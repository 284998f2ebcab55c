defaults:
  - config
  - _self_
  - quiet

seconds: 10 # of each measurement
sweep: false # try threads, workers and, on a GPU, hw_decoder_load, and print the best overrides
json: null # a file for the results as JSON, or - to print them
