defaults:
  - classification
