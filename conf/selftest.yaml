defaults:
  - recipe: null
  - _self_
  - quiet

# recipe=NAME tests one preset alone.
