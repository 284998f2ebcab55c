"""The launcher behind `daliload train`, and small reference models. Nothing in the loader imports it."""
