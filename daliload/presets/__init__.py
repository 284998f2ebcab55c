"""The recipes that come with daliload, by family. Only a family's `models`, and 4M's `loaders`, import torch."""
