defaults:
  - config
  - _self_
  - quiet

json: null # a file for the report as JSON, or - to print it
