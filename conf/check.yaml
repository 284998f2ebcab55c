defaults:
  - config
  - _self_
  - quiet

json: null # a file for the report as JSON, or - to print it
bad_keys: null # a file for the keys of the bad samples, which loader.exclude takes
save_selection: false # write the result of filtering or packing beside the shards, for runs that read them remotely
